"""The chat page in Chromium, against a server whose tiny model is made to say what each test needs."""

import json
import os
import random
import re
import shutil

import pytest
import tiny_models
from playwright.sync_api import expect, sync_playwright
from serving import THINKING_TEMPLATE, serve, wait_for

pytestmark = pytest.mark.page
expect.set_options(timeout=120_000)

KEY = "sesame"
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}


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
        self.page.route("**/chat/completions", self.amend)
        self.reply = self.page.locator(".assistant").last
        self.page.goto(f"{server.url}/cria")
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
        expect(self.reply).to_have_attribute("aria-busy", "false")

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
    assert page.evaluate("navigator.clipboard.readText()") == "if (a < b) f();"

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
    assert visit.history() == ["Three"]
    visit.press("Edit")
    page.get_by_label("Edited message").fill("Mine")
    visit.press("Save")

    visit.press("New chat")
    visit.chat("Four", "Other")
    page.evaluate("""async () => (await import("./store.js")).saveConversation({id: "later", format: 2})""")
    page.reload()
    expect(page.locator(".content")).to_have_text(["Other"])
    expect(page.locator("#notice")).to_contain_text("newer version")
    page.once("dialog", lambda dialog: dialog.accept())
    page.locator("#conversations li").first.hover()
    visit.press("Delete conversation")
    visit.press("Three")
    page.reload()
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
    page.reload()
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
