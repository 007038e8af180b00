"""The library inside a program that has set a locale in which one half is 0,5, as most graphical programs may."""

import sys

import tiny_models
from harness import BUILD, run

NUMBERS = 'LC_NUMERIC\ndecimal_point "<U002C>"\nthousands_sep ""\ngrouping -1\nEND LC_NUMERIC\n'
ASCII = "<escape_char> /\nCHARMAP\n" + "".join(f"<U{byte:04X}> /x{byte:02x}\n" for byte in range(128)) + "END CHARMAP\n"

PROGRAM = """
import ctypes, locale, sys
locale.setlocale(locale.LC_NUMERIC, "comma")
assert locale.str(0.5) == "0,5"
cria, model, error = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p(), ctypes.create_string_buffer(512)
assert cria.cria_model_load(sys.argv[2].encode(), None, ctypes.byref(model), error) == 0, error.raw[4:].strip(bytes(1))
"""


def test_a_configs_fractions_are_read_whatever_the_locale(tmp_path):
    (tmp_path / "numbers").write_text(NUMBERS)
    (tmp_path / "ascii").write_text(ASCII)
    # It warns of the categories that are left out, and so exits with 1.
    run("localedef", "-c", "-f", tmp_path / "ascii", "-i", tmp_path / "numbers", tmp_path / "comma", check=False)
    folder = tiny_models.write_folder("gpt-oss", tmp_path)
    config = folder / "config.json"
    config.write_text('{"swiglu_alpha": 1.702, ' + config.read_text().lstrip()[1:])
    run(sys.executable, "-c", PROGRAM, BUILD / "libcria.so", folder, env={"LOCPATH": str(tmp_path)})
