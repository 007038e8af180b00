"""SmolVLM reads a drawn sign, as real clients send it."""

import anthropic
import openai
import pytest
from harness import download
from pictures import data_url, in_base64, saved, sign
from PIL import Image, ImageOps
from serving import serve

pytestmark = pytest.mark.full

QUESTION = "What word is written on the sign?"


@pytest.fixture(scope="module")
def server():
    with serve("-m", download("HuggingFaceTB/SmolVLM-256M-Instruct"), "--image-max-tokens", 64) as started:
        yield started


def through_chat(server, file):
    content = [{"type": "image_url", "image_url": {"url": data_url(file)}}, {"type": "text", "text": QUESTION}]
    reply = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none").chat.completions.create(
        model="any", messages=[{"role": "user", "content": content}], temperature=0, max_tokens=16
    )
    return reply.choices[0].message.content


def through_responses(server, file):
    content = [{"type": "input_image", "image_url": data_url(file)}, {"type": "input_text", "text": QUESTION}]
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
    return client.responses.create(
        model="any", input=[{"role": "user", "content": content}], temperature=0, max_output_tokens=16
    ).output_text


def image_block(file):
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": in_base64(file)}}


def ask_claude(server, messages):
    client = anthropic.Anthropic(base_url=server.url, api_key="none")
    reply = client.messages.create(model="any", messages=messages, max_tokens=16, extra_body={"temperature": 0})
    return reply.content[0].text


def through_messages(server, file):
    return ask_claude(server, [{"role": "user", "content": [image_block(file), {"type": "text", "text": QUESTION}]}])


CLIENTS = [through_chat, through_responses, through_messages]


def on_clear_black(word):
    """All of it is black, so the word shows only if it is laid on white."""
    image = Image.new("RGBA", sign(word).size)
    image.putalpha(ImageOps.invert(sign(word).convert("L")))
    return saved(image)


KINDS = {
    "HOUSE": lambda word: saved(sign(word), "GIF"),
    "WATER": lambda word: saved(sign(word).convert("CMYK"), "JPEG", progressive=True),
    "MUSIC": lambda word: saved(sign(word).convert("I").point(lambda value: value * 257).convert("I;16")),
    "GREEN": on_clear_black,
}


@pytest.mark.parametrize(("index", "word"), list(enumerate(KINDS)))
def test_every_kind_of_pixel(server, index, word):
    assert word in CLIENTS[index % 3](server, KINDS[word](word)).upper()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("format", "word"), [("JPEG", "HELLO"), ("PNG", "OPEN"), ("WEBP", "PIZZA")])
def test_every_orientation(server, format, word, orientation):
    file = saved(sign(word), format, orientation, lossless=True)
    assert word in CLIENTS[orientation % 3](server, file).upper()


def test_a_tools_screenshot(server):
    result = {"type": "tool_result", "tool_use_id": "a", "content": [image_block(saved(sign("DANGER")))]}
    messages = [
        {"role": "user", "content": "Take a picture."},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "camera", "input": {}}]},
        {"role": "user", "content": [result, {"type": "text", "text": QUESTION}]},
    ]
    assert "DANGER" in ask_claude(server, messages).upper()
