"""Ollama's program, its Python client and LangChain's, on real models. Each is given the test's own server."""

import json
import shutil
import socket
import textwrap

import pytest
from harness import ROOT, download
from pictures import saved, sign
from recipes import BLOCK, LIBRARIES, PROGRAMS, User
from serving import serve

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(
        not (LIBRARIES / "python").exists(), reason="the clients are absent; make clients installs them"
    ),
]

PRELUDE = '''
import json
import pydantic

def get_weather(city: str, days: int | float | None = None) -> str:
    """Get the weather in a city.

    Args:
        city: The city's name
        days: How far to look ahead
    """
    return f"It is 17 degrees in {city}."

class Capital(pydantic.BaseModel):
    city: str

ASK = [{"role": "user", "content": "What is the capital of France?"}]
'''


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    (folder / "granite").symlink_to(download("ibm-granite/granite-4.0-350m", ("*.json", "*.jinja", "*.safetensors")))
    (folder / "minilm").symlink_to(download("sentence-transformers/all-MiniLM-L6-v2"))
    (folder / "smolvlm").symlink_to(download("HuggingFaceTB/SmolVLM-256M-Instruct"))
    flags = ("--models-dir", folder, "-c", 2048, "--temp", 0, "-n", 60, "--image-max-tokens", 64)
    with serve(*flags, env={"HF_HUB_CACHE": str(folder / "none")}) as running:
        yield running


@pytest.fixture
def run(server, tmp_path):
    def script(text):
        user = User(tmp_path)
        printed = user.run("python", "-c", f"HOST = {server.url!r}\n{PRELUDE}\n{textwrap.dedent(text)}")
        assert user.hosts_asked_for == set()
        return printed

    return script


def test_the_manuals_example(server, run):
    (example,) = (text for _, kind, text in BLOCK.findall((ROOT / "docs/ollama.md").read_text()) if kind == "python")
    assert "http://127.0.0.1:8080" in example
    assert "Paris" in run(example.replace("http://127.0.0.1:8080", server.url).replace("llama3.2", "granite"))


def test_the_ollama_package(run):
    script = """
        import ollama
        client = ollama.Client(host=HOST)
        seen = {"names": [model.model for model in client.list().models]}
        seen["abilities"] = [client.show(name).capabilities for name in seen["names"]]
        seen["city"] = Capital.model_validate_json(
            client.chat("granite:latest", ASK, format=Capital.model_json_schema()).message.content).city
        seen["streamed"] = "".join(part.response for part in client.generate("granite", ASK[0]["content"], stream=True))

        messages = [{"role": "user", "content": "What is the weather in Bern?"}]
        messages.append(client.chat("granite", messages, tools=[get_weather]).message)
        call = messages[-1].tool_calls[0].function
        messages.append({"role": "tool", "tool_name": call.name, "content": get_weather(**call.arguments)})
        seen["weather"] = client.chat("granite", messages, tools=[get_weather], keep_alive="10m").message.content

        seen["widths"] = [len(vector) for vector in client.embed("minilm", ["One", "Two"]).embeddings]
        seen["widths"].append(len(client.embeddings("minilm", "One").embedding))
        seen["running"] = [(model.name, model.context_length) for model in client.ps().models]
        seen["errors"] = []
        for attempt in lambda: client.chat("absent", ASK), lambda: client.pull("a/b"), lambda: client.show("absent"):
            try:
                attempt()
            except ollama.ResponseError as error:
                seen["errors"].append((error.status_code, error.error))
        print(json.dumps(seen))
    """
    seen = json.loads(run(script))
    assert seen["names"] == ["granite", "minilm", "smolvlm"]
    assert seen["abilities"] == [["completion", "tools", "insert"], ["embedding"], ["completion", "tools", "vision"]]
    assert seen["city"] == "Paris" and "Paris" in seen["streamed"] and "17" in seen["weather"]
    assert seen["widths"] == [384] * 3 and ["granite", 2048] in seen["running"] and len(seen["running"]) == 2
    assert [status for status, _ in seen["errors"]] == [404, 501, 404] and "cria pull a/b" in seen["errors"][1][1]


def test_langchain(run):
    script = """
        from langchain_core.tools import tool
        from langchain_core.vectorstores import InMemoryVectorStore
        from langchain_ollama import ChatOllama, OllamaEmbeddings, OllamaLLM
        chat = ChatOllama(model="granite", base_url=HOST, validate_model_on_init=True)
        seen = {"city": chat.with_structured_output(Capital).invoke(ASK).city}
        seen["text"] = OllamaLLM(model="granite", base_url=HOST).invoke(ASK[0]["content"])

        weather = tool(get_weather)
        messages = [("user", "What is the weather in Bern?")]
        messages.append(chat.bind_tools([weather]).invoke(messages))
        messages.append(weather.invoke(messages[-1].tool_calls[0]))
        reply = chat.bind_tools([weather]).invoke(messages)
        seen["weather"], seen["usage"] = reply.content, reply.usage_metadata

        texts = ["A cria is a young llama.", "The invoice is due in May."]
        store = InMemoryVectorStore.from_texts(texts, OllamaEmbeddings(model="minilm", base_url=HOST))
        seen["found"] = store.similarity_search("When must I pay?", k=1)[0].page_content
        print(json.dumps(seen))
    """
    seen = json.loads(run(script))
    assert seen["city"] == "Paris" and "Paris" in seen["text"] and "17" in seen["weather"]
    assert seen["usage"]["input_tokens"] > 100 > seen["usage"]["output_tokens"] > 0 and "invoice" in seen["found"]


def test_both_show_an_image(run, tmp_path):
    (tmp_path / "sign.png").write_bytes(saved(sign("LLAMA")))
    script = """
        import base64, ollama
        from langchain_ollama import ChatOllama
        ask = "What word is written on the sign?"
        client = ollama.Client(host=HOST)
        seen = [client.chat("smolvlm", [{"role": "user", "content": ask, "images": [FILE]}]).message.content]
        seen.append(client.generate("smolvlm", ask, images=[FILE]).response)
        url = "data:image/png;base64," + base64.b64encode(open(FILE, "rb").read()).decode()
        content = [{"type": "image_url", "image_url": url}, {"type": "text", "text": ask}]
        seen.append(ChatOllama(model="smolvlm", base_url=HOST).invoke([("user", content)]).content)
        print(json.dumps(seen))
    """
    seen = json.loads(run(script.replace("FILE", repr(str(tmp_path / "sign.png")))))
    assert ["LLAMA" in reply.upper() for reply in seen] == [True] * 3, seen


MODELFILE = """FROM ./weights
SYSTEM You answer in one sentence.
MESSAGE user Hi
MESSAGE assistant Hello.
PARAMETER temperature 0
PARAMETER num_predict 20
PARAMETER stop Paris
"""
CREATE = """
    ollama serve >&2 & trap "kill $!" EXIT
    for attempt in $(seq 100); do ollama list >&2 && break; sleep 0.2; done
    ollama create smol >&2
    ollama list
"""


@pytest.mark.skipif(not (PROGRAMS / "ollama").exists(), reason="Ollama is absent; make clients installs it")
def test_ollamas_program_makes_a_model_and_then_runs_it_on_cria(smol, tmp_path):
    def at(port, *command):
        return user.run("env", f"OLLAMA_HOST=127.0.0.1:{port}", "OLLAMA_NO_CLOUD=1", *command)

    def names_and_ids(table):
        return [row.split()[:2] for row in table.splitlines()[1:]]

    user = User(tmp_path)
    shutil.copytree(smol, user.project / "weights")
    (user.project / "Modelfile").write_text(MODELFILE)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        free_port = probe.getsockname()[1]
    its_own = names_and_ids(at(free_port, "sh", "-ec", CREATE))
    with serve("-t", 1, env={"HOME": str(tmp_path), "OLLAMA_MODELS": "", "HF_HUB_CACHE": str(tmp_path)}) as server:
        assert its_own[0] in names_and_ids(at(server.port, "ollama", "list"))
        reply = at(server.port, "ollama", "run", "smol", "What is the capital of France?")
        assert reply.strip() == "The capital of France is"
        assert "You answer in one sentence." in at(server.port, "ollama", "show", "smol")
        assert names_and_ids(at(server.port, "ollama", "ps")) == its_own
        at(server.port, "ollama", "stop", "smol")
        assert names_and_ids(at(server.port, "ollama", "ps")) == []
    assert user.hosts_asked_for == set()
