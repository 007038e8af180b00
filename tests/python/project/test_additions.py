"""Names the places that a new architecture or sampler has yet to reach, where the compiler cannot."""

import re

import pytest
import tiny_models
from engine.test_sampling import SAMPLERS
from harness import ROOT


def text_of(path):
    return (ROOT / path).read_text()


@pytest.mark.parametrize("file", sorted((ROOT / "src/model/architectures").glob("*.c")), ids=lambda file: file.stem)
def test_an_architecture_has_a_tiny_model_and_a_row_in_the_manual(file):
    model_types = set(re.findall(r'\{"[\w-]+", "([\w-]+)", \w+, \w+, \w+[,}]', file.read_text()))
    tested = {config.get("text_config", config)["model_type"] for config in tiny_models.CONFIGS.values()}
    assert model_types & tested, "add a module to tests/python/support/families"
    assert {name for name in model_types if f"`{name}`" not in text_of("docs/models.md")} == set()


def test_a_sampler_has_a_name_a_row_in_the_manual_and_cases():
    kinds = re.findall(r"^    (CRIA_SAMPLER_\w+),", text_of("include/cria.h"), re.MULTILINE)
    rows = re.findall(r"\[(CRIA_SAMPLER_\w+)\] = \{'(.)', \{\"(\w+)\"", text_of("src/engine/sampling_settings.c"))
    assert kinds and [kind for kind, _, _ in rows] == kinds, "name it in src/engine/sampling_settings.c"
    for _, letter, name in rows:
        assert f"| `{name}`, `{letter}` |" in text_of("docs/sampling.md"), f"add {name} to docs/sampling.md"
        assert letter in SAMPLERS, f"add cases for {name} to tests/python/engine/test_sampling.py"


@pytest.mark.parametrize(
    ("path", "mention"),
    [
        ("src/engine/sampling_settings.c", "{{NAMED({}),"),
        ("app/cli/flags/sampling_flags.c", "FIELD({})"),
        ("app/server/sampling_fields.c", "({}"),
        ("docs/sampling.md", "`{}`"),
    ],
)
def test_each_number_of_the_sampling_settings_appears_in(path, mention):
    struct = re.search(r"typedef struct cria_sampling \{.*?\}", text_of("include/cria.h"), re.DOTALL)[0]
    numbers = set(re.findall(r"(?:float|uint32_t) (\w+);", struct)) - {"n_samplers"}
    assert numbers and {name for name in numbers if mention.format(name) not in text_of(path)} == set()
