"""Every text file that cria reads works however an editor saved it, and a wrong encoding is named."""

import json
import re
import shutil

import pytest
import tiny_models
from files import assert_refused
from harness import cria
from mock_hub import REPO, MockHub
from serving import serve

# An editor may do any of these. The reader treats them one by one, so one file can stand for all.
UNTIDY = {
    "with a mark and CRLF": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    "without a last newline": lambda text: text.removesuffix("\n").encode(),
}
ENCODINGS = {"utf-16": "UTF-16", "utf-16-be": "UTF-16", "latin-1": "Latin-1"}

TEXT = "Où est la vicuña?\n\nLà, près du café.\n"
TEMPLATE = "{% for m in messages %}\n« {{ m.role }}\n{{ m.content }} »\n{% endfor %}\nà toi\n"
RUN = ("run", "-t", 1, "-n", 16, "--seed", 1)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return tiny_models.write_folder("llama", tmp_path_factory.mktemp("saved") / "Mes modèles")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "Mes données").mkdir()
    return tmp_path / "Mes données"


def check_all_forms(path, text, command):
    """Gives the output for the clean file. `command` runs cria, and takes `cria`'s options."""
    path.write_text(text, encoding="utf-8")
    clean = command().stdout
    for name, save in UNTIDY.items():
        path.write_bytes(save(text))
        assert command().stdout == clean, name
    for encoding, name in ENCODINGS.items():
        path.write_bytes(text.encode(encoding, errors="replace"))
        assert_refused(command(check=False), name)
    return clean


# ---- Flags. Each has a text, and a twin that takes it as a value or from a pipe. ----

FLAGS = {
    "run -f": (RUN, "-f", "-p", TEXT),
    "run --raw -f": ((*RUN, "--raw"), "-f", "-p", TEXT),
    "run -sysf": ((*RUN, "-p", "Hi"), "-sysf", "-sys", TEXT),
    "run --grammar-file": (
        (*RUN, "-p", "Hi"),
        "--grammar-file",
        "--grammar",
        'root ::= "é" b # à\nb ::= "\n" .+\n',
    ),
    "run -jf": ((*RUN, "-p", "Hi"), "-jf", "-j", '{\n"enum": ["thé", "café"]\n}\n'),
    "run --chat-template-file": ((*RUN, "-p", "Hi"), "--chat-template-file", "--chat-template", TEMPLATE),
    "embed -f": (("embed", "-t", 1, "--pooling", "mean"), "-f", "-p", TEXT.replace("\n\n", "\n")),
    "perplexity -f": (("perplexity", "-t", 1, "-c", 16), "-f", None, TEXT),
}


@pytest.mark.parametrize("name", FLAGS)
def test_a_flags_file(name, llama, folder):
    start, flag, twin, text = FLAGS[name]
    path = folder / "à lire.txt"
    clean = check_all_forms(path, text, lambda **options: cria(*start, "-m", llama, flag, path, **options))
    given = cria(*start, "-m", llama, twin, text[:-1]) if twin else cria(*start, "-m", llama, stdin=text.encode())
    assert clean == given.stdout


def test_no_flag_is_left_out():
    commands = re.findall(r"^  (\w+)  ", cria("--help").stdout.decode(), re.MULTILINE)
    helps = "".join(cria(command, "--help").stdout.decode() for command in commands)
    take_files = set(re.findall(r"^  (-[\w-]+)[-, \w]*? FILE\b", helps, re.MULTILINE))
    take_files.remove("-hff")  # Its file is on the hub.
    take_files -= {"--image", "-mm"}  # Theirs are not text.
    take_files.remove("--models-preset")  # test_server_models.py tries its forms.
    assert take_files == {flag for _, flag, _, _ in FLAGS.values()} | {"--api-key-file", "-o"}


def test_a_pipe(llama, folder):
    path = folder / "à lire.txt"
    check_all_forms(path, TEXT, lambda **options: cria(*RUN, "-m", llama, stdin=path.read_bytes(), **options))
    logits = ("logits", "-m", llama, "-t", 1, "-o", "/dev/stdout")
    assert cria(*logits, stdin=b"\xef\xbb\xbf[5,\r\n 6]\r\n").stdout == cria(*logits, "--tokens", "5,6").stdout


@pytest.mark.parametrize("form", UNTIDY)
def test_the_servers_files(form, llama, folder):
    texts = {"--api-key-file": "first\n# à moi\nlast\n", "--chat-template-file": TEMPLATE, "-jf": '{\n"const": "é"}\n'}
    flags = []
    for flag, text in texts.items():
        (folder / flag).write_bytes(UNTIDY[form](text))
        flags += [flag, folder / flag]
    with serve("-m", llama, "-t", 1, *flags) as server:
        chat = {"messages": [{"role": "user", "content": "Hi"}]}
        assert server.json("/apply-template", chat, headers={"X-Api-Key": "first"})["prompt"] == "« user\nHi »\nà toi"
        assert server.json("/completion", {"prompt": "a"}, headers={"X-Api-Key": "last"})["content"] == '"é"'
        server.json("/apply-template", chat, status=401)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_key_file_in_another_encoding(encoding, llama, folder):
    (folder / "clés").write_text("first\n# à moi\n", encoding=encoding)
    done = cria("serve", "-m", llama, "--port", 0, "--api-key-file", folder / "clés", check=False)
    assert_refused(done, folder / "clés", ENCODINGS[encoding])


def test_the_hubs_token(folder):
    hub = MockHub()
    hub.files, hub.token = {"m.gguf": b"weights"}, "hf_secret"
    env = {"HF_ENDPOINT": hub.endpoint, "HF_HOME": str(folder), "HF_HUB_CACHE": str(folder / "hub"), "no_proxy": "*"}
    env |= {"HF_TOKEN_PATH": str(folder / "token"), "HF_TOKEN": "", "HF_HUB_OFFLINE": ""}
    try:
        for save in UNTIDY.values():
            (folder / "token").write_bytes(save("hf_secret\n"))
            cria("pull", REPO, env=env)
            shutil.rmtree(folder / "hub")
        (folder / "token").write_text("hf_secret\n", encoding="utf-16")
        assert_refused(cria("pull", REPO, env=env, check=False), folder / "token", "UTF-16")
    finally:
        hub.close()


# ---- A model's folder. Converting it shows all that was read. ----


def as_json(value):
    """With an accent, without which Latin-1 is UTF-8."""
    noted = [value[0] | {"note": "é"}, *value[1:]] if isinstance(value, list) else value | {"note": "é"}
    return json.dumps(noted, indent=1, ensure_ascii=False) + "\n"


# The text of each file. None keeps what the folder has.
FOLDER_FILES = {
    "config.json": None,
    "tokenizer.json": None,
    "tokenizer_config.json": None,
    "modules.json": None,
    "1_Pooling/config.json": None,
    "model.safetensors.index.json": as_json({"weight_map": {"model.norm.weight": "à part.safetensors"}}),
    "generation_config.json": as_json({"top_k": 7}),
    "special_tokens_map.json": as_json({"mask_token": "no"}),
    "chat_template.jinja": TEMPLATE,
    "chat_template.json": as_json({"chat_template": TEMPLATE}),
    "additional_chat_templates/tool_use.jinja": TEMPLATE,
}


@pytest.mark.parametrize("name", FOLDER_FILES)
def test_a_models_file(name, folder):
    model = tiny_models.write_folder("qwen3-embedding", folder)
    (model / "tokenizer_config.json").write_text('{"eos_token": "<|im_end|>"}')
    if name.endswith("index.json"):
        (model / "model.safetensors").rename(model / "à part.safetensors")
    path = model / name
    path.parent.mkdir(exist_ok=True)

    def convert(**options):
        done = cria("convert", model, folder / "out.gguf", "--quant", "F32", **options)
        if done.returncode == 0:
            done.stdout = (folder / "out.gguf").read_bytes()
        else:
            assert str(path) in done.stderr.decode()
        return done

    if name.endswith(".jinja"):
        # A template is stored as it is, and Jinja drops its last newline only when it renders.
        check_all_forms(path, TEMPLATE + "{# the end #}", convert)
    else:
        check_all_forms(path, FOLDER_FILES[name] or as_json(json.loads(path.read_text())), convert)


# ---- The one template that has a name ----


def test_chatml_serves_a_model_without_a_template(llama, folder):
    bare = shutil.copytree(llama, folder / "bare")
    (bare / "tokenizer_config.json").write_text('{"eos_token": "<|im_end|>"}')
    assert_refused(cria(*RUN, "-m", bare, "-p", "Hi", check=False), "no chat template")
    spelled = "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    named = cria(*RUN, "-m", bare, "--chat-template", "chatml", "-sys", "Be brief.", "-p", "Hi")
    assert named.stdout == cria(*RUN, "-m", bare, "--raw", "-p", spelled).stdout
    with serve("-m", bare, "-t", 1, "--chat-template", "chatml") as server:
        chat = {"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]}
        assert server.json("/apply-template", chat)["prompt"] == spelled
        n_tokens = len(server.json("/tokenize", {"content": spelled})["tokens"])
        assert server.json("/v1/chat/completions/input_tokens", chat)["input_tokens"] == n_tokens
    assert_refused(cria(*RUN, "-m", bare, "--chat-template", "llama3", "-p", "Hi", check=False), "llama3", "not Jinja")
