"""Draws each figure as a multiple of the best peer's, on a logarithmic scale."""

import math
from collections.abc import Sequence
from html import escape

from targets import Row

WIDTH, LEFT, RIGHT, TOP, ROW_HEIGHT = 900, 270, 670, 62, 24
MET, MISSED, INK, RULE = "#1f77b4", "#d95f02", "#24292f", "#d0d7de"
MIDDLE = 'text-anchor="middle"'


def draw(all_rows: Sequence[Row]) -> str:
    rows = [(row, row.target.at_least) for row in all_rows if row.target.at_least]
    ratios = [0.5, 10, *(row.advantage for row, _ in rows)]
    low, high = math.floor(math.log2(min(ratios))), math.ceil(math.log2(max(ratios)))
    bottom = TOP + ROW_HEIGHT * len(rows)

    def x(ratio: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (math.log2(ratio) - low) / (high - low), 1)

    title = "jobledger as a multiple of the best peer or yardstick; further right is better"
    parts = [
        f'<title>{title}</title><rect width="100%" height="100%" fill="#fff"/>',
        text(12, 24, title, 'font-weight="bold"'),
        text(12, 44, "A black mark is the target. Blue bars meet it, and orange bars do not."),
    ]
    for power in range(low, high + 1):
        parts.append(f'<path d="M{x(2**power)} {TOP}V{bottom}" stroke="{RULE}"/>')
        parts.append(
            text(x(2**power), bottom + 18, f"1/{2**-power}" if power < 0 else f"{2**power}×", MIDDLE)
        )
    for index, (row, target) in enumerate(rows):
        y, colour = TOP + ROW_HEIGHT * (index + 0.5), MET if row.is_met else MISSED
        parts += [
            text(LEFT - 10, y + 4, row.target.work.replace("`", ""), 'text-anchor="end"'),
            f'<path d="M{x(1)} {y}H{x(row.advantage)}" stroke="{colour}" stroke-width="14"/>',
            f'<path d="M{x(target)} {y - 10}v20" stroke="{INK}" stroke-width="2"/>',
            text(RIGHT + 12, y + 4, f"{row.ratio} {row.other_name}"),
        ]
    frame = f'viewBox="0 0 {WIDTH} {bottom + 32}" font-family="sans-serif" font-size="13" fill="{INK}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {frame}>', *parts, "</svg>\n"])


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{escape(words)}</text>'
