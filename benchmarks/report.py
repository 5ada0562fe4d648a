"""Writes the figures of results.json into the docs. `make bench` does it, and so does `python -m benchmarks.report`.

A page marks each place with `<!-- measured: WHAT -->` and `<!-- end -->`. WHAT is a table in `_TABLES`, or the path of
one figure, such as `cold.read_ms`.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.targets import IN_PROCESS, LIVE, TARGETS

Figures = dict[str, Any]
_CHECKOUT = Path(__file__).resolve().parents[1]
RESULTS = _CHECKOUT / "benchmarks" / "results.json"
PAGES = [_CHECKOUT / name for name in ("README.md", "docs/results.md", "docs/reference/speed.md")]
_MARKED = re.compile(r"(<!-- measured: (\S+) -->).*?(<!-- end -->)", re.DOTALL)
_MISSING = "not measured"
_STORES = {
    "kafka_small": "Kafka, 100",
    "kafka_large": "Kafka, 10,000",
    "file_small": "file, 100",
    "file_large": "file, 10,000",
}
_SLOWEST = 5


def write_pages(results: Figures) -> None:
    for page in PAGES:
        page.write_text(rewritten(page.read_text(), results))


def rewritten(text: str, results: Figures) -> str:
    def fill(marked: re.Match[str]) -> str:
        what = marked[2]
        try:
            figure = f"\n{_TABLES[what](results)}" if what in _TABLES else _spelt(_at(results, what))
        except KeyError:
            figure = "\nThis was not measured.\n" if what in _TABLES else _MISSING
        return marked[1] + figure + marked[3]

    return _MARKED.sub(fill, text)


def _at(results: Any, path: str) -> Any:
    for key in path.split("."):
        results = results[key]
    return results


def _spelt(figure: float | str | list[str] | None) -> str:
    """A number gets three digits at most, except before the point."""
    if isinstance(figure, int | float):
        return f"{figure:,.0f}" if abs(figure) >= 100 else f"{figure:.3g}"
    return (", ".join(figure) or "none") if isinstance(figure, list) else figure or ""


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    return "".join(f"| {' | '.join(map(_spelt, line))} |\n" for line in [header, ["---"] * len(header), *rows])


def _targets(results: Figures) -> str:
    def result(key: str) -> str:
        if key not in results:
            return _MISSING
        return (
            _spelt(results[key]) if TARGETS[key].headroom(results[key]) >= 1 else f"**{_spelt(results[key])}, missed**"
        )

    rows = (
        (f"`{key}`", meaning, result(key), f"{'≥' if goal > must else '≤'} {must:,}", goal)
        for key, (must, goal, meaning) in TARGETS.items()
    )
    return _table(("key", "what it measures", "result", "limit", "goal"), rows)


def _latencies(results: Figures, names: dict[str, str]) -> str:
    found = ((name, results[key]) for key, name in names.items() if key in results)
    rows = ((name, each["p50"], each["p99"], each["count"], each.get("mean_tokens")) for name, each in found)
    return _table(("milliseconds", "p50", "p99", "calls", "tokens in a bundle"), rows)


def _operations(results: Figures, names: Iterable[str], columns: Sequence[str] = (*_STORES,)) -> str:
    rows = ((_as_code(name), *map(results["operations"][name].get, columns)) for name in names)
    return _table(("milliseconds", *(_STORES.get(column, "no store") for column in columns)), rows)


def _as_code(name: str) -> str:
    call, comma, note = name.partition(",")
    return name if ":" in name else f"`{call}`{comma}{note}"


def _of_kind(*starts: str, columns: Sequence[str] = (*_STORES,)) -> Callable[[Figures], str]:
    def write(results: Figures) -> str:
        rows = results["operations"].items()
        return _operations(results, (n for n, row in rows if n.startswith(starts) and columns[0] in row), columns)

    return write


def _slowest(results: Figures) -> str:
    worst = {name: max(row.values()) for name, row in results["operations"].items() if "no_store" not in row}
    return _operations(results, sorted(worst, key=worst.__getitem__, reverse=True)[:_SLOWEST])


def _sizing(results: Figures) -> str:
    cores, held = results["machine"]["cores"], results["bytes"]
    asks, puts = results["requests_a_second"]["two_workers"] / cores, results["ingest_with_vectors"]["forebay"] / cores
    workers, in_redis, rebuilt = 2 * 10_000 / asks, held["redis"] / 10, results["rebuild_records_a_second"]
    rows = [
        (
            "Admission workers",
            f"10,000 ÷ {asks:.0f} requests a second a core, doubled to run half busy",
            f"{workers:,.0f} cores",
        ),
        (
            "Their caches",
            f"100 million × {held['worker']:,} bytes ÷ {workers:,.0f}",
            f"{held['worker'] / 10 / workers:.1f} GB each",
        ),
        ("Source workers", f"1,000 ÷ {puts:.0f} events a second a core, doubled", f"{2000 / puts:.0f} cores"),
        (
            "Redis Cluster",
            f"100 million × {held['redis']:,} bytes, doubled for rewrites and uneven slots",
            f"{2 * in_redis:,.0f} GB, and replicas",
        ),
        (
            "A full rebuild",
            f"100 million ÷ {rebuilt:,} records a second ÷ 8 table workers",
            f"{1e8 / rebuilt / 8 / 60:.0f} minutes, and more for the answers",
        ),
    ]
    return _table(("part", "calculation", "size"), rows)


_ON_KAFKA = ("kafka_small", "kafka_large")
_TABLES: dict[str, Callable[[Figures], str]] = {
    "targets": _targets,
    "slowest": _slowest,
    "in-process": lambda results: _latencies(results, IN_PROCESS),
    "live": lambda results: _latencies(results, LIVE),
    "profile": lambda results: _table(("part of an admission", "share"), results["profile_10k"].items()),
    "sizing": _sizing,
    "client-calls": _of_kind("client."),
    "routes": _of_kind("GET ", "POST ", columns=_ON_KAFKA),
    "adapters": _of_kind("OpenAI", "LangChain", "Pydantic", "MCP", "Mem0", columns=_ON_KAFKA),
    "commands": _of_kind("forebay "),
    "other-commands": _of_kind("forebay ", columns=["no_store"]),
}

if __name__ == "__main__":
    write_pages(json.loads(RESULTS.read_text()))
