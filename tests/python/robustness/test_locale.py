"""The library inside a program that has set a locale, as most graphical programs do."""

import sys

import tiny_models
from harness import BUILD, run

LOCALE = """
LC_NUMERIC
decimal_point ","
thousands_sep ""
grouping -1
END LC_NUMERIC
LC_TIME
am_pm "vorm";"nachm"
END LC_TIME
"""
ASCII = "<escape_char> /\nCHARMAP\n" + "".join(f"<U{byte:04X}> /x{byte:02x}\n" for byte in range(128)) + "END CHARMAP\n"

LOAD = """
import locale, sys, time
from ctypes import *
for category in [locale.LC_NUMERIC, locale.LC_TIME]:
    locale.setlocale(category, "foreign")
assert locale.str(0.5) == "0,5" and time.strftime("%p") in ["vorm", "nachm"]
cria, model, error = CDLL(sys.argv[1]), c_void_p(), create_string_buffer(512)
def check(status):
    assert status == 0, error.raw[4:].strip(bytes(1))
check(cria.cria_model_load(sys.argv[2].encode(), None, byref(model), error))
"""

PRINT_PROMPT = """
class Str(Structure):
    _fields_ = [("data", c_void_p), ("len", c_size_t)]
class Options(Structure):
    _fields_ = [("size", c_size_t), ("messages", Str)]
options, chat, messages = Options(), c_void_p(), b'[{"role": "user", "content": ""}]'
cria.cria_chat_options_init(byref(options), c_size_t(sizeof(options)))
options.messages = Str(cast(messages, c_void_p), len(messages))
check(cria.cria_chat_create(model, byref(options), byref(chat), error))
cria.cria_chat_text.restype = Str
text = cria.cria_chat_text(chat)
print(string_at(text.data, text.len).decode())
"""


def run_in_locale(program, model, scratch):
    (scratch / "source").write_text(LOCALE)
    (scratch / "ascii").write_text(ASCII)
    # It complains of all that is left out, and writes the locale all the same.
    run("localedef", "-c", "-f", scratch / "ascii", "-i", scratch / "source", scratch / "foreign", check=False)
    return run(sys.executable, "-c", program, BUILD / "libcria.so", model, env={"LOCPATH": str(scratch)}).stdout


def test_a_configs_fractions_are_read_whatever_the_locale(tmp_path):
    folder = tiny_models.write_folder("gpt-oss", tmp_path)
    config = folder / "config.json"
    config.write_text('{"swiglu_alpha": 1.702, ' + config.read_text().lstrip()[1:])
    run_in_locale(LOAD, folder, tmp_path)


def test_a_template_writes_the_date_in_english(tmp_path):
    folder = tiny_models.write_folder("llama", tmp_path)
    (folder / "chat_template.jinja").write_text("{{ strftime_now('%p') }}{{ messages[0].content }}")
    assert run_in_locale(LOAD + PRINT_PROMPT, folder, tmp_path).strip() in [b"AM", b"PM"]
