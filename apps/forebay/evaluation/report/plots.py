"""Inline SVG plots. Colours come from the page's style sheet, so they follow its light and dark schemes."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from math import ceil, floor, log10

from forebay.evaluation.intervals import Estimate

_WIDTH = 520
_ROW = 28
_SHARES = (0, 0.25, 0.5, 0.75, 1)
_Series = Mapping[str, Sequence[float | None]]


def lines(title: str, axis: str, ticks: Sequence[str], series: _Series) -> str:
    """Shares from 0 to 1 at evenly spaced ticks."""
    return _chart(title, axis, ticks, _SHARES, series, dotted=True)


def curves(title: str, axis: str, series: Mapping[str, Sequence[float]]) -> str:
    """Positive amounts at 1, 2, 3 and so on."""
    count = max(map(len, series.values()))
    named = {1, *_round_ticks(count)}
    ticks = [f"{number:,}" if number in named else "" for number in range(1, count + 1)]
    return _chart(title, axis, ticks, _round_ticks(max(map(max, series.values()))), series, dotted=False)


def _chart(title: str, axis: str, ticks: Sequence[str], levels: Sequence[float], series: _Series, dotted: bool) -> str:
    left, right, top, bottom = 60, _WIDTH - 28, 10, 200
    xs = [left + (right - left) * at / max(len(ticks) - 1, 1) for at in range(len(ticks))]
    scale = (bottom - top) / levels[-1]
    parts = [_text((left + right) / 2, bottom + 40, axis)]
    for level in levels:
        y = bottom - level * scale
        parts += [_line(left, y, right, y, "grid"), _text(left - 8, y + 4, f"{level:,.9g}", "end")]
    parts += [_text(x, bottom + 19, tick) for x, tick in zip(xs, ticks, strict=True) if tick]
    # The first series is the subject, so it is drawn last, on top.
    for number, (name, values) in reversed(list(enumerate(series.items()))):
        points = [(x, bottom - value * scale, value) for x, value in zip(xs, values, strict=False) if value is not None]
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y, _ in points)
        dots = "".join(_dot(x, y, f"{name}: {value:.3f}") for x, y, value in points) if dotted else ""
        parts.append(f'<g class="series-{number}"><polyline points="{path}"/>{dots}</g>')
    return _figure(title, bottom + 48, parts, series)


def stacks(title: str, bars: Mapping[str, Mapping[str, float]]) -> str:
    left, right = 96, _WIDTH - 48
    longest = max(sum(bar.values()) for bar in bars.values()) or 1
    every = list(next(iter(bars.values())))
    parts = []
    for row, (name, bar) in enumerate(bars.items()):
        x, y = float(left), 14 + row * 44
        parts.append(_text(left - 8, y + 17, name, "end"))
        for number, role in enumerate(every):
            width = (right - left) * bar[role] / longest
            box = f'x="{x:.1f}" y="{y}" width="{width:.1f}" height="26"'
            parts.append(f'<rect class="part-{number}" {box}><title>{escape(role)}: {bar[role]:,.0f}</title></rect>')
            x += width
        parts.append(_text(x + 6, y + 17, f"{sum(bar.values()):,.0f}", "start"))
    used = [role if any(bar[role] for bar in bars.values()) else "" for role in every]
    return _figure(title, 28 + 44 * len(bars), parts, used, "part")


def intervals(title: str, rows: Mapping[str, Estimate | None], subject: str = "") -> str:
    """A dot and its interval a row, from 0 to 1. A row with no estimate exceeded the reader's window."""
    left, right, bottom = 40 + min(6.2 * max(map(len, rows)), 220), _WIDTH - 50, len(rows) * _ROW + 6
    parts = []
    for share in _SHARES:
        x = left + share * (right - left)
        parts += [_line(x, 0, x, bottom, "grid"), _text(x, bottom + 16, f"{share:.2f}")]
    for row, (name, estimate) in enumerate(rows.items()):
        y = 18 + row * _ROW
        parts.append(_text(left - 12, y + 4, name, "end"))
        if estimate is None:
            parts.append(_text(left + 8, y + 4, "exceeds the reader's window", "start"))
            continue
        low, x, high = (left + share * (right - left) for share in (estimate.low, estimate.value, estimate.high))
        marks = _line(low, y, high, y, "reach") + _dot(x, y, f"{estimate.low:.2f} to {estimate.high:.2f}")
        parts.append(f'<g class="series-{0 if name == subject else 4}">{marks}</g>')
        parts.append(_text(_WIDTH - 4, y + 4, f"{estimate.value:.2f}", "end"))
    return _figure(title, bottom + 24, parts)


def _round_ticks(most: float) -> list[float]:
    """At most six round numbers, from 0 to `most` or just past it."""
    unit = 10.0 ** floor(log10(most / 5))
    gap = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 5 >= most)
    return [gap * number for number in range(ceil(most / gap) + 1)]


def _figure(title: str, height: float, parts: list[str], legend: Iterable[str] = (), kind: str = "series") -> str:
    keys = "".join(f'<span><i class="{kind}-{n}"></i>{escape(name)}</span>' for n, name in enumerate(legend) if name)
    return (
        f"<figure><figcaption>{escape(title)}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{escape(title)}">{"".join(parts)}</svg>'
        f'<div class="legend">{keys}</div></figure>'
    )


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _line(x1: float, y1: float, x2: float, y2: float, kind: str) -> str:
    return f'<line class="{kind}" x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}"/>'


def _dot(x: float, y: float, tip: str) -> str:
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4"><title>{escape(tip)}</title></circle>'
