"""Prints src/text/tokenizer/unicode_tables.inc by asking the `tokenizers` package about every assigned character."""

import sys
import textwrap
import unicodedata
from collections.abc import Callable

from tokenizers import normalizers, pre_tokenizers

ASSIGNED = [chr(c) for c in range(sys.maxunicode + 1) if unicodedata.category(chr(c)) not in ("Cn", "Cs")]
NFD = normalizers.NFD().normalize_str
NFKD = normalizers.NFKD().normalize_str
HIGHEST_CLASS_MARK, LOWEST_CLASS_MARK = "\u0345", "\u0334"


def where(holds: Callable[[str], bool]) -> set[str]:
    return {character for character in ASSIGNED if holds(character)}


def removed_by(normalizer: normalizers.Normalizer) -> set[str]:
    return where(lambda character: not normalizer.normalize_str(character))


def bert(**enabled: bool) -> normalizers.Normalizer:
    disabled = dict.fromkeys(["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"], False)
    return normalizers.BertNormalizer(**disabled | enabled)


def normalisable() -> set[str]:
    """Characters that decompose, are reordered, or compose with the one before them."""
    decomposing = where(lambda character: NFKD(character) != character)
    between_marks = {c: HIGHEST_CLASS_MARK + c + LOWEST_CLASS_MARK for c in ASSIGNED if unicodedata.combining(c)}
    reordered = {character for character, text in between_marks.items() if NFD(text) != text}
    return decomposing | reordered | {part for character in decomposing for part in NFD(character)[1:]}


def print_table(name: str, characters: set[str]) -> None:
    points = set(map(ord, characters))
    firsts = sorted(point for point in points if point - 1 not in points)
    lasts = sorted(point for point in points if point + 1 not in points)
    ranges = " ".join(f"{{0x{first:X},0x{last:X}}}," for first, last in zip(firsts, lasts, strict=True))
    print(f"static const range {name}[] = {{")
    print(textwrap.fill(ranges, 120, initial_indent="    ", subsequent_indent="    "))
    print("};")


def main() -> None:
    split = pre_tokenizers.Punctuation().pre_tokenize_str
    add_spaces = bert(handle_chinese_chars=True).normalize_str
    print("/* Written by tools/make_unicode_tables.py. */\n// clang-format off")
    print_table("normalisable", normalisable())
    print_table("marks", removed_by(normalizers.StripAccents()))
    print_table("nonspacing_marks", {c for c in removed_by(bert(strip_accents=True)) if NFD(c) == c})
    print_table("invisible", removed_by(bert(clean_text=True)))
    print_table("ideographs", {c for c in map(chr, [*range(0xD800), *range(0xE000, 0x40000)]) if add_spaces(c) != c})
    print_table("punctuation", where(lambda character: len(split("a" + character)) == 2))
    print("// clang-format on")


if __name__ == "__main__":
    main()
