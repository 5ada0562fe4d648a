"""The two benchmark pictures of the docs."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from benchmarks.bench import Figures
from benchmarks.targets import IN_PROCESS, LIVE, TARGETS
from benchmarks.timing import PERCENTILES

_OURS, _PEER, _MISSED = "#1f6fb2", "#8a8f98", "#c8402f"


def draw(results: Figures, folder: Path) -> None:
    figure = Figure(figsize=(8, 5), layout="constrained")
    _targets(figure.subplots(), results)
    figure.savefig(folder / "bench-targets.png", dpi=110)
    figure = Figure(figsize=(8, 5.4), layout="constrained")
    above, below = figure.subplots(2, sharex=True)
    _latencies(above, results, IN_PROCESS, "In process, the query encoder included")
    _latencies(below, results, LIVE, "Live, from request to answer")
    below.set_xlabel(f"milliseconds: the dot is the median, and the line runs from p{PERCENTILES[0]} to p99")
    figure.savefig(folder / "bench-latency.png", dpi=110)


def _targets(axes: Axes, results: Figures) -> None:
    shown = {key: target for key, target in TARGETS.items() if key in results}
    for row, (key, target) in enumerate(shown.items()):
        room = target.headroom(results[key])
        axes.barh(row, room - 1, left=1, height=0.6, color=_OURS if room >= 1 else _MISSED)
        axes.plot(target.headroom(target.goal), row, "k|", markersize=16)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    _ticks(axes, (0.5, 1, 2, 4), "{:g}×")
    axes.set_xlabel("headroom: 1× is the limit, right of it is better, and the tick is the goal")
    _rows(axes, [f"{key} = {round(results[key], 2):,g}" for key in shown])


def _latencies(axes: Axes, results: Figures, names: dict[str, str], title: str) -> None:
    shown = {label: results[key] for key, label in names.items() if key in results}
    for row, (label, figures) in enumerate(shown.items()):
        colour = _OURS if label.startswith("Forebay") else _PEER
        axes.plot([figures[f"p{PERCENTILES[0]}"], figures["p99"]], [row, row], color=colour, linewidth=2)
        axes.plot(figures["p50"], row, "o", color=colour)
        axes.annotate(f"{figures['p50']:.1f}", (figures["p50"], row), (-9, 5), textcoords="offset points", size=9)
    axes.set_xscale("log")
    _ticks(axes, (1, 2, 5, 10, 20, 50, 100, 200, 500), "{:g}")
    axes.set_title(title, loc="left", fontsize=11)
    axes.margins(y=0.15)
    _rows(axes, list(shown))


def _ticks(axes: Axes, values: tuple[float, ...], form: str) -> None:
    axes.set_xticks(values, [form.format(value) for value in values])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.grid(axis="x", alpha=0.3)


def _rows(axes: Axes, labels: list[str]) -> None:
    axes.set_yticks(range(len(labels)), labels)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
