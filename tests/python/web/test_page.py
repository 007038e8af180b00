"""The chat page in Chromium, against a server whose tiny model is made to say what each test needs."""

import json
import os
import random
import re
import shutil

import pictures
import pytest
import tiny_adapters
import tiny_models
import tiny_towers
from playwright.sync_api import expect, sync_playwright
from serving import THINKING_TEMPLATE, serve, wait_for

pytestmark = pytest.mark.page
expect.set_options(timeout=120_000)

KEY = "sesame"
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}
PUT = """(record) => new Promise((done) => indexedDB.open("cria").onsuccess = ({target}) =>
    target.result.transaction("conversations", "readwrite").objectStore("conversations").put(record).onsuccess =
        () => done())"""
# A reading transaction waits for all the writing ones before it.
WAIT_UNTIL_SAVED = """() => new Promise((done) => indexedDB.open("cria").onsuccess = ({target}) =>
    target.result.transaction("conversations").objectStore("conversations").count().onsuccess = () => done())"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model = tiny_models.write_folder("llama", tmp_path_factory.mktemp("model"), max_position_embeddings=1 << 17)
    flags = ["--api-prefix", "/cria", "--api-key", KEY, "--chat-template", THINKING_TEMPLATE, "--reasoning-budget", 3]
    with serve("-m", model, "-t", 1, "--seed", 1, "--alias", "<i>tiny</i>", *flags) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
        assert program, "Chromium is not installed; make test-page installs it"
        yield playwright.chromium.launch(executable_path=program)


class Visit:
    """Adds `extra` to the page's chat requests, keeps them in `sent`, and notes all that should never happen."""

    def __init__(self, context, server):
        self.page, self.server = context.new_page(), server
        self.extra, self.sent, self.faults = {}, [], []
        self.page.set_default_timeout(120_000)
        self.page.on("pageerror", lambda error: self.faults.append(error))
        self.page.on("console", lambda line: "status of 4" in line.text or self.faults.append(line.text))
        self.page.on("request", lambda sent: sent.url.startswith(server.url) or self.faults.append(sent.url))
        self.page.route("**/chat/completions*", self.amend)
        self.reply = self.page.locator(".assistant").last
        self.page.goto(f"{server.url}/cria")
        if len(context.pages) == 1:
            self.page.get_by_label("API key").fill(KEY)
            self.press("Done")

    def amend(self, route):
        self.sent.append(route.request.post_data_json)
        route.continue_(post_data=self.sent[-1] | self.extra)

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).last.click()

    def script(self, reply):
        self.extra = {"grammar": f"root ::= {json.dumps(reply, ensure_ascii=False)}"}

    def send(self, text):
        self.page.get_by_label("Message", exact=True).fill(text)
        self.press("Send")

    def chat(self, text, reply):
        self.script(reply)
        self.send(text)
        self.wait_for_end()

    def wait_for_end(self):
        """All of a reply's text shows before its buttons do, and before it is saved."""
        expect(self.reply).to_have_attribute("aria-busy", "false")

    def reload(self):
        self.page.evaluate(WAIT_UNTIL_SAVED)
        self.page.reload()

    def history(self):
        return [message["content"] for message in self.sent[-1]["messages"]]


@pytest.fixture
def visit(browser, server, request):
    with browser.new_context(**getattr(request, "param", {})) as context:
        context.grant_permissions(["clipboard-read", "clipboard-write"])
        visit = Visit(context, server)
        yield visit
        assert not visit.faults


def test_a_conversation_is_held_edited_and_saved(visit):
    page, reply = visit.page, visit.reply
    expect(page.locator("#model")).to_have_text("<i>tiny</i>")
    visit.chat("<b>One</b>", "Use **this**:\n```c\nif (a < b) f();\n```")
    expect(reply.locator("strong")).to_have_text("this")
    expect(reply.locator("summary")).to_have_text("Reasoning")
    visit.press("Copy code")
    wait_for(lambda: page.evaluate("navigator.clipboard.readText()") == "if (a < b) f();")

    visit.chat("Two", "Déjà vu 🦙")
    assert visit.sent[-1]["messages"][1]["reasoning_content"]
    expect(reply.locator(".work")).to_have_text(re.compile(r"\d+ tokens · [\d.]+ tokens/s · [1-9]\d+ of \d+ prompt"))
    visit.press("Shade tokens by probability")
    expect(reply.locator(".tokens")).to_contain_text("Déjà vu 🦙")
    reply.locator(".tokens span").last.hover()
    expect(page.locator("#alternatives .chosen")).to_contain_text("<|im_end|>")

    visit.script("Again")
    visit.press("Regenerate")
    expect(reply.locator(".content")).to_have_text("Again")
    assert visit.history()[2:] == ["Two"]
    visit.script("Changed")
    page.locator(".user").first.get_by_label("Edit").click()
    page.get_by_label("Edited message").fill("Three")
    visit.press("Send, and replace what follows")
    expect(page.locator(".content")).to_have_text(["Changed"])
    visit.wait_for_end()
    assert visit.history() == ["Three"]
    visit.press("Edit")
    page.get_by_label("Edited message").fill("Mine")
    visit.press("Save")

    visit.press("New chat")
    visit.chat("Four", "Other")
    page.evaluate(PUT, {"id": "later", "format": 3})
    visit.reload()
    expect(page.locator(".content")).to_have_text(["Other"])
    expect(page.locator("#notice")).to_contain_text("newer version")
    page.once("dialog", lambda dialog: dialog.accept())
    page.locator("#conversations li").first.hover()
    visit.press("Delete conversation")
    visit.press("Three")
    visit.reload()
    expect(page.locator("#conversations li")).to_have_text(["Three"])
    expect(page.locator(".content")).to_have_text(["Mine"])


@pytest.mark.parametrize("visit", [PHONE | {"color_scheme": "dark"}], indirect=True)
def test_settings_stopping_and_errors_on_a_phone(visit, server):
    page, reply = visit.page, visit.reply
    background = page.locator("body")
    expect(background).to_have_css("background-color", "rgb(27, 25, 23)")
    visit.press("Settings")
    expect(page.get_by_label("Top k")).to_have_attribute("placeholder", "40")
    page.get_by_label("Theme").select_option("light")
    page.get_by_label("System prompt").fill("Be brief.")
    page.get_by_label("Temperature").fill("0")
    visit.press("Done")
    visit.reload()
    expect(background).to_have_css("background-color", "rgb(252, 250, 246)")

    visit.extra = {"grammar": 'root ::= "```\\n" "x"{80} [a-z]{100000}'}
    visit.send("y" * 200)
    expect(reply.locator("pre")).to_contain_text("x" * 80)
    visit.press("Stop")
    expect(reply.locator(".work")).to_contain_text("stopped")
    wait_for(lambda: "cut short" in server.log())
    assert visit.sent[0]["temperature"] == 0 and "top_k" not in visit.sent[0] and visit.history()[0] == "Be brief."
    assert page.evaluate("scroller.scrollWidth") <= PHONE["viewport"]["width"]

    visit.extra = {"top_k": "many"}
    visit.press("Regenerate")
    expect(reply.get_by_role("alert")).to_contain_text("top_k must be")
    expect(page.locator("#sidebar")).to_be_hidden()
    visit.press("Show conversations")
    visit.press("New chat")
    expect(page.locator("#welcome")).to_be_visible()


def pick(visit, button, *files):
    with visit.page.expect_file_chooser() as chooser:
        visit.press(button)
    chooser.value.set_files([{"name": name, "mimeType": "", "buffer": data} for name, data in files])


def test_text_files_go_with_a_message_as_users_save_them(visit):
    page, text = visit.page, "<b>é</b>\nline"
    saved = [text.encode(), (text + "\n").replace("\n", "\r\n").encode("utf-8-sig"), text.encode("utf-16")]
    files = [(f"<i>{index}.txt", data) for index, data in enumerate([*saved, b"unwanted", text.encode("latin-1")])]
    pick(visit, "Attach files", *files)
    expect(page.locator("#notice")).to_have_text("<i>4.txt cannot be attached: it is not text in UTF-8.")
    visit.press("Remove <i>3.txt")
    visit.chat("Compare", "Same")
    visit.reload()
    expect(page.locator(".user .attachment")).to_have_text([name for name, _ in files[:3]])
    visit.chat("Sure?", "Yes")
    assert [part["text"] for part in visit.history()[0]] == [f"<i>{n}.txt:\n\n{text}\n" for n in range(3)] + ["Compare"]


@pytest.fixture(scope="module")
def seeing_server(tmp_path_factory):
    model = tiny_towers.write_folder("qwen3vl", tmp_path_factory.mktemp("model"))
    with serve("-m", model, "-t", 1, "--api-prefix", "/cria", "--api-key", KEY) as running:
        yield running


@pytest.fixture
def seeing(browser, seeing_server):
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        visit = Visit(context, seeing_server)
        yield visit
        assert not visit.faults


def pick_file(visit, path):
    with visit.page.expect_file_chooser() as chooser:
        visit.press("Attach files")
    chooser.value.set_files(path)


def paste_file(visit, path):
    copy = """(bytes) => navigator.clipboard.write(
        [new ClipboardItem({"image/png": new Blob([Uint8Array.from(bytes)], {type: "image/png"})})])"""
    visit.page.get_by_label("Message", exact=True).click()
    visit.page.evaluate(copy, list(path.read_bytes()))
    visit.page.keyboard.press("Control+V")


def drop_file(visit, path):
    """As from a file manager, which Playwright itself cannot do."""
    session = visit.page.context.new_cdp_session(visit.page)
    dragged = {"x": 600, "y": 300, "data": {"items": [], "files": [str(path)], "dragOperationsMask": 1}}
    for kind in "dragEnter", "dragOver", "drop":
        session.send("Input.dispatchDragEvent", dragged | {"type": kind})


def test_pictures_are_picked_pasted_and_dropped(seeing, tmp_path):
    page, files = seeing.page, []
    for attach, format in (pick_file, "JPEG"), (paste_file, "PNG"), (drop_file, "WEBP"):
        files.append(pictures.saved(pictures.noise(40 + len(files), 150, seed=len(files)), format))
        (path := tmp_path / f"picture.{format.lower()}").write_bytes(files[-1])
        attach(seeing, path)
        expect(page.locator("#attachments img")).to_have_count(len(files))
    seeing.chat("Compare", "Noise")
    expect(seeing.reply.locator(".content")).to_have_text("Noise")
    page.set_viewport_size({"width": 900, "height": 300})
    seeing.reload()
    for index in range(3):
        expect(page.locator(".user img").nth(index)).to_have_js_property("naturalWidth", 40 + index)
    expect(seeing.reply.locator(".work")).to_be_in_viewport()

    # The cache knows pictures by their pixels, so it tells whether the model got these very ones.
    content = [*map(pictures.image_part, files), {"type": "text", "text": "Compare"}]
    body = {"messages": [{"role": "user", "content": content}], "max_tokens": 1}
    usage = seeing.server.json("/cria/v1/chat/completions", body, headers={"Authorization": f"Bearer {KEY}"})["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == usage["prompt_tokens"] - 1


def test_a_picture_that_is_refused_can_be_taken_back(seeing, tmp_path):
    page = seeing.page
    (tmp_path / "large.png").write_bytes(bytes((20 << 20) + 1))
    pick_file(seeing, tmp_path / "large.png")
    expect(page.locator("#notice")).to_have_text("large.png cannot be attached: it is larger than 20 MiB.")
    (tmp_path / "cut.png").write_bytes(pictures.saved(pictures.noise())[:-40])
    pick_file(seeing, tmp_path / "cut.png")
    seeing.chat("Look", "Where?")
    expect(seeing.reply).to_contain_text("the PNG file is damaged")
    page.locator(".user").get_by_label("Edit").click()
    seeing.press("Remove cut.png")
    seeing.press("Send, and replace what follows")
    expect(seeing.reply.locator(".content")).to_have_text("Where?")
    assert seeing.history() == ["Look"]


def test_a_reply_is_continued_unless_the_model_ended_it(visit):
    visit.chat("Count", "One")
    expect(visit.reply.get_by_label("Continue")).to_have_count(0)
    visit.press("Edit")
    visit.page.get_by_label("Edited message").fill("Uno ")
    visit.press("Save")
    visit.extra = {"logit_bias": [["z", 100]], "max_tokens": 2}
    for expected in ["Uno zz", "Uno zzzz"]:
        visit.press("Continue")
        expect(visit.reply.locator(".content")).to_have_text(expected)
    assert visit.history() == ["Count", "Uno zz"]


# As the page of release 0.1.0 stored it.
FORMAT_1 = {
    "format": 1,
    "id": "1-2-3",
    "updated": 1,
    "messages": [
        {"role": "user", "content": "Old question"},
        {
            "role": "assistant",
            "content": "Old llama",
            "reasoning": "Hm.",
            "finish": "stop",
            "timings": {"predicted_n": 2, "predicted_per_second": 5, "cache_n": 0, "prompt_n": 9},
            "tokens": [{"text": "Old", "probability": 0.5, "alternatives": [{"text": "A", "probability": 0.25}]}],
        },
    ],
}


def test_conversations_are_found_renamed_exported_and_imported(visit):
    page, rows = visit.page, visit.page.locator("#conversations li")
    visit.chat("New question", "New alpaca")
    page.evaluate(PUT, FORMAT_1)
    visit.reload()
    page.get_by_label("Search conversations").fill("LLAMA old")
    expect(rows).to_have_text(["Old question"])
    page.once("dialog", lambda dialog: dialog.accept("<b>Kept</b>"))
    rows.first.hover()
    visit.press("Rename conversation")
    page.get_by_label("Search conversations").fill("")
    with page.expect_download() as download:
        visit.press("Export all")
    exported = download.value.path().read_bytes()
    assert json.loads(exported)["conversations"][1]["messages"] == FORMAT_1["messages"]

    visit.press("<b>Kept</b>")
    expect(visit.reply.locator(".work")).to_contain_text("5.0 tokens/s")
    visit.chat("More", "Changed since")
    broken = exported.replace(b'"tokens":[', b'"tokens":[7,')
    for data, notice in [
        (broken, "did not export"),
        (b'{"format": 3}', "newer version"),
        (b"\xef\xbb\xbf" + exported + b"\r\n", "imported: 1"),
        (exported, "here already"),
    ]:
        pick(visit, "Import", ("chats.json", data))
        expect(page.locator("#notice")).to_contain_text(notice)
    visit.reload()
    expect(rows).to_have_text(["<b>Kept</b>", "New question", "<b>Kept</b>"])


def export_of(question=None, reply=None, **changes):
    """FORMAT_1 as a file, with changes to its two messages and to the record itself."""
    messages = [message | (more or {}) for message, more in zip(FORMAT_1["messages"], (question, reply), strict=True)]
    return json.dumps({"format": 1, "conversations": [FORMAT_1 | {"messages": messages} | changes]})


def test_a_damaged_file_imports_nothing_and_an_odd_one_can_be_chatted_in(visit):
    notice, rows = visit.page.locator("#notice"), visit.page.locator("#conversations li")
    damaged = {
        "it is not text in UTF-8.": ["\0" * 9],
        "it is not JSON, or is cut short.": ["", export_of()[:-9]],
        "this page did not export it.": [
            "null",
            export_of().replace("}]}]}]}]}", "}]}]}]}, null]}"),
            export_of(messages=[]),
            export_of(nDropped=-1),
            export_of(question={"attachments": [{"name": "a", "url": f"{visit.server.url}/a.png"}]}),
            export_of(reply={"timings": {"predicted_n": {"toString": 1}}}),
            export_of(reply={"model": {"toString": 1}}),
        ],
    }
    for cause, texts in damaged.items():
        for index, text in enumerate(texts):
            pick(visit, "Import", (f"<i>{index}", text.encode()))
            expect(notice).to_have_text(f"<i>{index} cannot be imported: {cause}")

    odd = export_of({"attachments": None}, {"timings": None}, title=None, id=None, nDropped=99, unknown=[1])
    pick(visit, "Import", ("odd.json", odd.encode("utf-16")))
    expect(notice).to_have_text("Conversations imported: 1.")
    visit.reload()
    expect(rows).to_have_text(["Old question"])
    visit.press("Old question")
    visit.chat("More", "Yes")
    assert visit.history() == ["Old question", "Old llama", "More"]


def test_a_reply_goes_on_while_the_saved_conversations_load(visit):
    """One tab keeps the database busy until the other has asked, and its request is held back until then too."""
    hold = """() => new Promise((done) => indexedDB.open("cria").onsuccess = ({target}) => {
        const store = target.result.transaction("conversations", "readwrite").objectStore("conversations");
        const keepOpen = () => window.isReleased || (store.count().onsuccess = keepOpen);
        keepOpen();
        done();
    })"""
    visit.page.evaluate(hold)
    other = Visit(visit.page.context, visit.server)
    held = []
    other.page.route("**/chat/completions*", lambda route: held.append(route))
    other.script("Whole")
    other.send("One")
    wait_for(lambda: other.reply.is_visible() and held)
    visit.page.evaluate("window.isReleased = true")
    other.page.evaluate(WAIT_UNTIL_SAVED)
    other.amend(held[0])
    other.wait_for_end()
    assert other.reply.locator(".content").inner_text() == "Whole" and not other.faults


def test_leaving_the_page_keeps_what_a_reply_has_so_far(visit):
    """A page that is left loses the transactions that can still be aborted. A real departure cannot be timed."""
    leave = """() => {
        const { put } = IDBObjectStore.prototype;
        IDBObjectStore.prototype.put = function (record) {
            Promise.resolve().then(() => this.transaction.abort()).catch(() => {});
            return put.call(this, record);
        };
        dispatchEvent(new Event("pagehide"));
    }"""
    visit.extra = {"grammar": 'root ::= "Begun" [a-z]{100000}'}
    visit.send("One")
    expect(visit.reply).to_contain_text("Begun")
    visit.page.evaluate(leave)
    visit.reload()
    expect(visit.reply.locator(".content")).to_contain_text("Begun")


def test_two_tabs_lose_nothing_of_each_other(visit, server):
    other, rows = Visit(visit.page.context, server), visit.page.locator("#conversations li")
    visit.chat("One", "Uno")
    other.page.get_by_label("Search conversations").fill("Uno")  # So that the row shows once the reply has come over.
    other.press("One")
    other.chat("Two", "Dos")
    expect(visit.page.locator(".content")).to_have_text(["Uno", "Dos"])

    visit.extra = {"grammar": 'root ::= "Tres" [a-z]{100000}'}
    visit.send("Three")
    expect(visit.reply).to_contain_text("Tres")
    expect(other.page.locator(".user")).to_have_count(3)
    other.chat("Four", "Cuatro")
    expect(rows).to_have_count(2)
    visit.press("Stop")
    expect(other.page.locator("#conversations li").first).not_to_have_attribute("aria-current", "true")
    for tab, last in (visit, "Tres"), (other, "Cuatro"):
        tab.reload()
        expect(tab.reply).to_contain_text(last)

    other.page.once("dialog", lambda dialog: dialog.accept())
    other.page.locator("#conversations [aria-current=true]").hover()
    other.press("Delete conversation")
    expect(rows).to_have_count(1)
    assert not other.faults


def test_a_full_context_offers_to_drop_old_turns(browser, tmp_path):
    model = tiny_models.write_folder("llama", tmp_path, max_position_embeddings=512)
    flags = ["--api-prefix", "/cria", "--api-key", KEY, "-c", 512, "-np", 1]
    with serve("-m", model, "-t", 1, *flags) as server, browser.new_context() as context:
        visit = Visit(context, server)
        for text in ["1" * 200, "2" * 100, "3" * 10, "4" * 140]:
            visit.chat(text, "ok")
        visit.press("Drop the oldest turns")
        expect(visit.page.locator(".content")).to_have_text(["ok"] * 4)
        visit.wait_for_end()
        assert visit.history() == ["3" * 10, "ok", "4" * 140]
        visit.reload()
        expect(visit.page.locator(".dropped")).to_have_count(4)
        visit.press("Send them again")
        visit.chat("5", "ok")
        assert len(visit.history()) == 9 and not visit.faults


MARKDOWN = {
    "## A *b*\n\nc\n---": "<h2>A <em>b</em></h2><p>c</p><hr>",
    "**a *b* c** *d **e** f*": "<p><strong>a <em>b</em> c</strong> <em>d <strong>e</strong> f</em></p>",
    "~~a~~ _b_ ***c***": "<p><del>a</del> <em>b</em> <strong><em>c</em></strong></p>",
    r"a_b_c 2*3*4 \*d\* ``e`*f*``": "<p>a_b_c 2*3*4 *d* <code>e`*f*</code></p>",
    "3. a\n   - b\n\n4. c\n> d": '<ol start="3"><li><p>a</p><ul><li><p>b</p></li></ul></li><li><p>c</p></li></ol>'
    "<blockquote><p>d</p></blockquote>",
    "| a | b |\n|-|-:|\n| c\\|d | e |": '<div class="table"><table><tr><th>a</th><th class="right">b</th></tr>'
    '<tr><td>c|d</td><td class="right">e</td></tr></table></div>',
    "<img src=x onerror=f()> &amp;": "<p>&lt;img src=x onerror=f()&gt; &amp;amp;</p>",
    "[a](javascript:f()) ![b](data:,c)": "<p>[a](javascript:f()) ![b](data:,c)</p>",
    "![a](http://localhost/b)": '<p><a href="http://localhost/b">a</a></p>',
    "[http://localhost/a](http://localhost/b)": '<p><a href="http://localhost/b">http://localhost/a</a></p>',
}
RENDER = """async (texts) => {
    const { renderMarkdown } = await import("./markdown.js");
    return texts.map((text) => renderMarkdown(text).map((block) => block.outerHTML).join(""));
}"""
OWN_TAGS = "p h1 h2 h3 h4 h5 h6 hr em strong del code a ol ul li blockquote div table tr th td"
OWN_TAGS += " figure figcaption span button svg use pre"


def test_markdown_renders_and_no_text_becomes_html(visit):
    rendered = [
        re.sub(r' (title|target|rel)="[^"]*"| class=""', "", html)
        for html in visit.page.evaluate(RENDER, list(MARKDOWN))
    ]
    assert rendered == list(MARKDOWN.values())

    generator = random.Random(0)
    marks = [*'*_`~|-#>[]()!\\" \n\n', "```", "1. ", "- ", "<script>", "<img src=x>", "](javascript:f)", "http://a"]
    texts = ["".join(generator.choices(marks, k=40)) for _ in range(500)]
    texts += [unit * 10_000 for unit in (">", "- ", "*a ", "_a ", "[", "`", "**a")]
    html = "".join(visit.page.evaluate(RENDER, texts))
    assert set(re.findall(r"<(\w+)", html)) <= set(OWN_TAGS.split())
    assert set(re.findall(r'<a href="(\w*)', html)) == {"http"}


def test_the_picker_offers_what_chats_and_only_a_message_loads_it(browser, tmp_path):
    def loaded():
        listed = server.json("/cria/models", headers=key)["data"]
        return [model["id"] for model in listed if model["status"]["value"] == "loaded"]

    llama, bert = (tiny_models.write_folder(kind, tmp_path) for kind in ("llama", "bert"))
    poet = tiny_adapters.write_adapter(tmp_path / "poet", llama)
    (presets := tmp_path / "models.ini").write_text(
        f"[<i>first</i>]\nmodel = {llama}\nc = 256\nlora = {poet}\n[embedder]\nmodel = {bert}\n"
        f"[second]\nmodel = {llama}\nc = 512\ntemp = 0.25\nload-on-startup = true\n"
    )
    flags = ["--api-prefix", "/cria", "--api-key", KEY, "--no-models-autoload", "--models-max", 1, "-t", 1]
    key = {"Authorization": f"Bearer {KEY}"}
    with serve("--models-preset", presets, *flags) as server, browser.new_context() as context:
        wait_for(lambda: loaded() == ["second"])
        visit = Visit(context, server)
        page = visit.page
        picker, details = page.get_by_label("Model", exact=True), page.locator("#model-details")
        temperature = page.locator("[name=temperature]")
        expect(picker.locator("option")).to_have_text(["<i>first</i>", "poet", "second"])
        expect(picker).to_have_value("second")
        expect(details).to_contain_text("context of 512 tokens")
        expect(temperature).to_have_attribute("placeholder", "0.25")
        visit.chat("One", "Uno")

        picker.select_option("poet")
        expect(details).to_have_text("Loads with the next message")
        expect(temperature).not_to_have_attribute("placeholder", "0.25")
        assert loaded() == ["second"]
        visit.chat("Two", "Dos")
        expect(details).to_contain_text("context of 256 tokens")
        assert [request["model"] for request in visit.sent] == ["second", "poet"] and "second" not in loaded()

        visit.reload()
        expect(picker).to_have_value("poet")
        expect(page.locator(".content")).to_have_text(["Uno", "Dos"])
        expect(page.locator(".work")).to_have_text([re.compile("^second · "), re.compile("^poet · ")])
        assert not visit.faults
