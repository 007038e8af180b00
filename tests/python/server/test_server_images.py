"""Every way in for an image. The cache tells whether two requests gave the model the same prompt, pixels included."""

import itertools
import json
import os
import socket

import pytest
import tiny_models
import tiny_towers
from harness import cria
from pictures import data_url, image_part, in_base64, noise, png, saved
from PIL import Image
from serving import serve

MARKER = "<__media__>"
SEEDS = itertools.count(1)
FILE = saved(noise())
CUT = FILE[:-40]
ROUTES = {
    "chat": ("/v1/chat/completions", "/v1/chat/completions/input_tokens"),
    "messages": ("/v1/messages", "/v1/messages/count_tokens"),
    "responses": ("/v1/responses", "/v1/responses/input_tokens"),
}


def fresh():
    """A picture that no cache holds. Which one depends on the tests that ran before, so no reply to it is certain."""
    return saved(noise(seed=next(SEEDS)))


def text(words, dialect="chat"):
    return {"type": "input_text" if dialect == "responses" else "text", "text": words}


def image(file, dialect="chat"):
    """`file` is bytes or a URL."""
    url = file if isinstance(file, str) else data_url(file)
    if dialect == "chat":
        return {"type": "image_url", "image_url": {"url": url, "detail": "auto"}}
    if dialect == "responses":
        return {"type": "input_image", "image_url": url}
    if isinstance(file, str):
        return {"type": "image", "source": {"type": "url", "url": url}}
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": in_base64(file)}}


def user(*parts):
    return {"role": "user", "content": list(parts)}


def question(file, dialect="chat"):
    messages = [user(text("Look:", dialect), image(file, dialect), text("What is it?", dialect))]
    return {"input" if dialect == "responses" else "messages": messages}


def screenshot(file, dialect="chat"):
    """A conversation that ends with a tool's result."""
    ask, shown = {"role": "user", "content": "Look."}, [text("Taken:", dialect), image(file, dialect)]
    if dialect == "responses":
        call = {"type": "function_call", "call_id": "a", "name": "snap", "arguments": "{}"}
        return {"input": [ask, call, {"type": "function_call_output", "call_id": "a", "output": shown}]}
    if dialect == "messages":
        call = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "snap", "input": {}}]}
        return {"messages": [ask, call, user({"type": "tool_result", "tool_use_id": "a", "content": shown})]}
    call = {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "snap", "arguments": "{}"}}]}
    return {"messages": [ask, call, {"role": "tool", "tool_call_id": "a", "content": shown}]}


def usage(server, body, dialect="chat"):
    """The prompt's tokens, and how many of them had to be evaluated."""
    limit = {"max_output_tokens" if "input" in body else "max_tokens": 1, "seed": 1}
    used = server.json(ROUTES[dialect][0], body | limit)["usage"]
    if dialect == "messages":
        return used["input_tokens"] + used["cache_read_input_tokens"], used["input_tokens"]
    name = "prompt" if dialect == "chat" else "input"
    return used[f"{name}_tokens"], used[f"{name}_tokens"] - used[f"{name}_tokens_details"]["cached_tokens"]


def refusal(server, body, dialect="chat", status=400):
    return server.json(ROUTES[dialect][0], body | {"max_tokens": 1}, status=status)["error"]["message"]


def prompt_of(server, body):
    return server.json("/apply-template", body)["prompt"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_towers.write_folder("mistral3", tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def media(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files") / "media"
    (folder / "inner").mkdir(parents=True)
    return folder


@pytest.fixture(scope="module")
def server(model, media):
    with serve("-m", model, "-t", 1, "--media-path", media) as started:
        yield started


@pytest.fixture(scope="module")
def blind(tmp_path_factory):
    folder = tiny_models.write_folder("llama", tmp_path_factory.mktemp("model"))
    with serve("-m", folder, "-t", 1, "--chat-template", "chatml") as started:
        yield started


# ---- Routes ----


@pytest.mark.sanitized
@pytest.mark.parametrize("dialect", ROUTES)
@pytest.mark.parametrize("conversation", [question, screenshot])
def test_each_route_shows_the_model_the_same(server, conversation, dialect):
    file = fresh()
    n_tokens, _ = usage(server, conversation(file))
    assert usage(server, conversation(file, dialect), dialect) == (n_tokens, 1)
    same_length, n_evaluated = usage(server, conversation(fresh(), dialect), dialect)
    assert same_length == n_tokens and n_evaluated > 4
    assert server.json(ROUTES[dialect][1], conversation(file, dialect))["input_tokens"] == n_tokens


def test_other_spellings_of_a_part(server):
    picture = noise(seed=next(SEEDS))
    file, digits = saved(picture), in_base64(saved(picture))
    n_tokens, _ = usage(server, {"messages": [user(image(file))]})
    for part in [
        {"type": "image_url", "image_url": data_url(file, "application/octet-stream")},
        image(digits.rstrip("=").replace("+", "-").replace("/", "_")),
        image("DATA:image/jpeg;name=a.jpg;base64," + "\r\n".join([digits[:76], digits[76:]])),
        {"type": "image", "data": digits, "mimeType": "image/png"},
        {"type": "file", "file": {"file_data": data_url(file)}},
        {"type": "document", "source": {"type": "content", "content": [image(file, "messages")]}},
        image(saved(picture, "WEBP", 6, lossless=True)),
    ]:
        assert usage(server, {"messages": [user(part)]}) == (n_tokens, 1), str(part)[:80]


def test_a_stored_response_keeps_its_image(server):
    reply = {"max_output_tokens": 1, "grammar": 'root ::= "a"'}  # A drawn token may have no text, and leave no turn.
    first = server.json("/v1/responses", question(fresh(), "responses") | reply)
    n_tokens, n_evaluated = usage(server, {"previous_response_id": first["id"], "input": "And?"}, "responses")
    assert n_tokens - n_evaluated >= first["usage"]["input_tokens"] - 1


@pytest.mark.sanitized
def test_a_raw_prompt_takes_images_at_its_markers(server, blind):
    assert server.json("/props")["media_marker"] == MARKER
    assert [each.json("/props")["modalities"]["vision"] for each in (server, blind)] == [True, False]
    files = [fresh(), fresh()]
    body = {"messages": [user(image(files[0]), text("or"), image(files[1]))]}
    n_tokens, _ = usage(server, body)

    def complete(files, status=200, to=server):
        prompt = {"prompt_string": prompt_of(server, body), "multimodal_data": list(map(in_base64, files))}
        return to.json("/completion", {"prompt": [prompt], "n_predict": 1}, status=status)

    assert complete(files)["timings"]["cache_n"] == n_tokens - 1
    assert complete(files[::-1])["timings"]["cache_n"] < n_tokens / 2
    assert "has 1 images, but the prompt has 2" in complete(files[:1], 400)["error"]["message"]
    assert complete([FILE, CUT], 400)["error"]["message"].startswith("prompt[0].multimodal_data[1]: the PNG file is")
    assert "cannot see" in complete(files, 400, blind)["error"]["message"]


def test_an_embedding_depends_on_its_image(server):
    inputs = [{"prompt_string": f"A {MARKER}", "multimodal_data": [in_base64(file)]} for file in (FILE, fresh(), FILE)]
    first, other, again = (each["embedding"] for each in server.json("/embedding", {"content": inputs}))
    assert first == again != other


# ---- Templates ----


def test_text_that_spells_a_placeholder_stays_text(server):
    def count(*parts):
        return usage(server, {"messages": [user(*parts)]})[0]

    assert count(image(FILE), text("a[IMG]")) > count(image(FILE), text("a")) + 1
    assert prompt_of(server, {"messages": [user(text("[IMG]"), image(FILE))]}).count(f"[IMG]{MARKER}") == 1


def test_a_users_images_reach_the_template_as_parts(model):
    template = "{% for m in messages %}{{ m.content if m.content is string else '[IMG]' ~ m.content[1:] }}{% endfor %}"
    with serve("-m", model, "-t", 1, "--chat-template", template) as server:
        prompt = prompt_of(server, {"messages": [user(image(FILE), text("A"), text("B"))]})
    assert prompt == MARKER + str([text("A\nB")])


ONLY_PARTS = (
    "{% for m in messages %}{{ m.role }}:{% for p in m.content %}"
    "{{ p.text if p.type == 'text' else '[IMG]' if p.type == 'image' }}{% endfor %};{% endfor %}"
)


@pytest.mark.parametrize("template", ["chatml", ONLY_PARTS])
def test_images_keep_their_order_in_any_role(model, template):
    files = [fresh() for _ in range(4)]
    messages = screenshot(files[2])["messages"] + [user(image(files[3]), text("And this?"))]
    messages[:1] = [{"role": "system", "content": [image(files[0]), text("Ours.")]}, user(text("Hi"), image(files[1]))]
    with serve("-m", model, "-t", 1, "--chat-template", template) as server:
        assert "Hello" in prompt_of(server, {"messages": [{"role": "user", "content": "Hello"}]})
        body = {"messages": messages, "tools": [{"type": "function", "function": {"name": "snap"}}]}
        prompt = prompt_of(server, body)
        assert all(each.format(MARKER) in prompt for each in ("{}Ours.", "Hi{}", "Taken:{}", "{}And this?"))
        n_tokens, _ = usage(server, body)
        raw = {"prompt_string": prompt, "multimodal_data": list(map(in_base64, files))}
        assert server.json("/completion", {"prompt": raw, "n_predict": 1})["timings"]["cache_n"] == n_tokens - 1


@pytest.mark.parametrize(
    ("family", "marker"),
    [
        ("Qwen3.5", "<|vision_start|><|image_pad|><|vision_end|>"),
        ("gemma-4-31B-it.", "<|image|>"),
        ("Ministral", "[IMG]"),
    ],
)
def test_published_templates(model, published, family, marker):
    """Ministral's takes only text in a result, and no user's message straight after one."""
    messages = screenshot(FILE)["messages"] + [user(image(FILE), text("And this?"))]
    with serve("-m", model, "-t", 1, "--chat-template", published(family).replace(marker, "[IMG]")) as server:
        prompt = prompt_of(server, {"messages": messages})
    assert prompt.count(MARKER) == 2 and f"Taken:{MARKER}" in prompt and f"{MARKER}And this?" in prompt


def test_a_template_that_drops_an_image_is_refused(model):
    with serve("-m", model, "-t", 1, "--chat-template", "{{ messages[-1].content }}") as server:
        messages = [user(image(FILE)), {"role": "assistant", "content": "Noise."}, user(text("Sure?"))]
        assert "leaves out or repeats" in refusal(server, {"messages": messages})


# ---- Refusals ----


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("dialect", "body", "path"),
    [
        ("chat", question(CUT), "messages[0].content[1]"),
        ("chat", screenshot(CUT), "messages[2].content[1]"),
        ("messages", question(CUT, "messages") | {"system": "Be brief."}, "messages[0].content[1]"),
        ("messages", screenshot(CUT, "messages"), "messages[2].content[0].content[1]"),
        ("messages", {"messages": [user({"type": "tool_result"}, image(CUT))]}, "messages[0].content[1]"),
        ("messages", question(FILE) | {"system": [image(CUT, "messages")]}, "system[0]"),
        ("responses", question(CUT, "responses") | {"instructions": "Be brief."}, "input[0].content[1]"),
        ("responses", screenshot(CUT, "responses"), "input[2].output[1]"),
    ],
)
def test_a_damaged_file_is_named_by_the_clients_own_path(server, dialect, body, path):
    assert refusal(server, body, dialect) == f"{path}: the PNG file is damaged: it is cut short"


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        (image(saved(noise(), "BMP")), "the file is BMP"),
        (image(png(30000, 30000, [])), "the picture is 30000 x 30000"),
        (image("data:image/png;base64,a b"), "not base64"),
        (image("data:image/svg+xml,<svg/>"), "must have the form"),
        ({"type": "input_image", "file_id": "file-1"}, "has no data"),
    ],
)
def test_what_is_no_picture_is_refused(server, part, cause):
    assert cause in refusal(server, {"messages": [user(part)]})


@pytest.mark.parametrize("dialect", ROUTES)
def test_nothing_is_fetched(server, dialect):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        for scheme in "http", "https":
            url = f"{scheme}://127.0.0.1:{listener.getsockname()[1]}/a.png"
            assert f"content[1]: {scheme}: URLs are refused" in refusal(server, question(url, dialect), dialect)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_files_need_a_media_path(model, tmp_path):
    (tmp_path / "a.png").write_bytes(FILE)
    with serve("-m", model, "-t", 1) as server:
        assert "file: URLs are refused unless --media-path" in refusal(server, question((tmp_path / "a.png").as_uri()))
    assert b"is not a folder" in cria("serve", "-m", model, "--media-path", tmp_path / "a.png", check=False).stderr


@pytest.mark.sanitized
def test_only_files_within_the_media_path_are_read(server, media):
    file, beside = fresh(), media.with_name("media2")
    beside.mkdir()
    for path in media / "inner" / "a é.png", beside / "a.png":
        path.write_bytes(file)
    (media / "near.png").symlink_to(media / "inner" / "a é.png")
    (media / "far.png").symlink_to(beside / "a.png")
    (media / "away").symlink_to(beside)
    os.mkfifo(media / "pipe")
    n_tokens, _ = usage(server, question(file))
    for url in "file://inner/a é.png", "file://near.png", (media / "inner" / "a é.png").as_uri():
        assert usage(server, question(url)) == (n_tokens, 1)
    outside = ["../media2/a.png", "%2e%2e/media2/a.png", "../media/near.png", str(beside / "a.png"), "far.png"]
    for path in [*outside, "away/a.png", "near.png%00", "missing.png", "inner", "pipe", ""]:
        assert refusal(server, question(f"file://{path}")).endswith("not a file that can be read within --media-path")


@pytest.mark.parametrize("dialect", ROUTES)
def test_a_model_that_cannot_see_refuses_only_the_newest_question(blind, dialect):
    body = question(FILE, dialect)
    assert "[0].content[1]: this model cannot see images" in refusal(blind, body, dialect)
    ((key, messages),) = body.items()
    usage(blind, {key: [*messages, {"role": "assistant", "content": "No."}, user(text("Why?", dialect))]}, dialect)
    usage(blind, screenshot(FILE, dialect), dialect)
    assert "[image left out" in prompt_of(blind, screenshot(FILE))


def test_the_tower_can_be_left_out(model):
    with serve("-m", model, "-t", 1, "--no-mmproj") as server:
        assert "cannot see" in refusal(server, question(FILE))


# ---- Limits ----


@pytest.mark.full
def test_images_have_room_that_text_has_not(server):
    padded = image_part(FILE + bytes(9 << 20))
    counted = server.json(ROUTES["chat"][1], {"messages": [user(padded, padded, padded)]})
    assert counted == server.json(ROUTES["chat"][1], {"messages": [user(*[image_part(FILE)] * 3)]})
    body = json.dumps({"messages": [user(image(FILE), text("a" * (32 << 20)))]}).encode()
    assert "32 MiB" in server.json(ROUTES["chat"][1], body, status=413)["error"]["message"]


def test_the_number_of_images_is_limited(server):
    dot = image(saved(Image.new("RGB", (1, 1)), "GIF"))
    assert server.json(ROUTES["chat"][1], {"messages": [user(*[dot] * 1000)]})["input_tokens"] > 1000
    too_many = {"messages": [user(*[dot] * 1001)]}
    assert "content[1000]: the request is past the limit of 1000" in refusal(server, too_many)


@pytest.mark.full
def test_small_files_that_decode_large_are_bounded(server):
    large = image(saved(Image.new("1", (10000, 10000))))
    assert "content[20]: the request is past the limit" in refusal(server, {"messages": [user(*[large] * 500)]})
    status = dict(line.split(":") for line in open(f"/proc/{server.process.pid}/status"))  # noqa: SIM115
    assert int(status["VmHWM"].split()[0]) < 600_000


# ---- The command line ----


def test_run_shows_the_model_its_images(model, server, tmp_path):
    files = {tmp_path / "a.png": saved(noise(seed=1)), tmp_path / "b.jpg": saved(noise(), "JPEG")}
    for path, file in files.items():
        path.write_bytes(file)
    flags = ["run", "-m", model, "-t", 1, "-p", "Compare.", "-n", 40, "--seed", 1]

    def answer(paths):
        return cria(*flags, *itertools.chain(*(("--image", path) for path in paths))).stdout.decode().strip()

    body = {"messages": [user(*map(image, files.values()), text("Compare."))], "max_tokens": 40, "seed": 1}
    assert answer(files) == server.json(ROUTES["chat"][0], body)["choices"][0]["message"]["content"].strip()
    assert answer(files) != answer(reversed(files))
    piped = cria(*flags, "--image", "/dev/stdin", stdin=files[tmp_path / "a.png"])
    assert piped.stdout.decode().strip() == answer([tmp_path / "a.png"])

    (tmp_path / "cut.png").write_bytes(CUT)
    for more, cause in [
        (["cut.png"], "cut.png: the PNG file is damaged"),
        (["missing.png"], "missing.png: No such file"),
        (["a.png", "--no-mmproj"], "a.png: this model cannot see"),
        (["a.png", "--raw"], "leave --raw out"),
    ]:
        done = cria(*flags, "--image", tmp_path / more[0], *more[1:], check=False)
        assert done.returncode == 1 and cause in done.stderr.decode()
