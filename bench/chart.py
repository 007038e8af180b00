#!/usr/bin/env python3
"""Draw the ratios in the manual's section on prompts and generation.

chart.py docs/performance.md > docs/performance.svg
"""

import html
import re
import sys
from pathlib import Path

# A file, then the three engines' rates and the ratio for prompts, then the same for generation.
ROW = re.compile(r"^\| ([^|]+) \|(?:[^|]*\|){3} \**([\d.]+)\** \|(?:[^|]*\|){3} ?\**([\d.]*)\** ?\|$", re.MULTILINE)
LINE, TOP, LABELS, PANEL, WIDEST = 16, 48, 190, 290, 2.5
UNIT = (PANEL - 50) / WIDEST
AHEAD, BEHIND = "#2b7bba", "#d1603d"


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{html.escape(words)}</text>'


def panel(left: int, title: str, ratios: list[str]) -> list[str]:
    bottom = TOP + LINE * len(ratios)
    parts = [text(left, TOP - 10, title, 'font-weight="bold"')]
    for row, ratio in enumerate(ratios):
        if not ratio:
            continue
        width, y, colour = UNIT * min(float(ratio), WIDEST), TOP + LINE * row, AHEAD if float(ratio) >= 1 else BEHIND
        parts.append(f'<rect x="{left}" y="{y + 2}" width="{width:.0f}" height="{LINE - 4}" fill="{colour}"/>')
        parts.append(text(left + max(width, UNIT) + 5, y + 12, ratio))
    return [*parts, f'<path d="M{left + UNIT:.0f} {TOP}V{bottom}" stroke="black" stroke-dasharray="3"/>']


def chart(page: str) -> str:
    section = page.split("\n## Prompts and generation\n")[1].split("\n## ")[0]
    names, prompts, generation = (list(column) for column in zip(*ROW.findall(section), strict=True))
    size = f'width="{LABELS + 2 * PANEL}" height="{TOP + LINE * (len(names) + 1)}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">',
        f'<rect {size} fill="white"/>',
        text(LABELS, 16, f"cria's speed over the faster peer's. The dashed line is a tie; bars stop at {WIDEST}."),
        *(text(LABELS - 8, TOP + LINE * row + 12, name, 'text-anchor="end"') for row, name in enumerate(names)),
        *panel(LABELS, "Prompts", prompts),
        *panel(LABELS + PANEL, "Generation", generation),
    ]
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    print(chart(Path(sys.argv[1]).read_text()))
