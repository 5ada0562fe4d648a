"""`make bench`: start Kafka and Redis, run each measurement in a process of its own, and write the results."""

import argparse
import json
import os
import platform
import signal
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from importlib import import_module
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

import psutil

from benchmarks.bench import Bench, Figures
from benchmarks.corpus import CHECKOUT
from benchmarks.report import RESULTS, write_pages
from benchmarks.targets import TARGETS
from forebay.stack import KafkaServer, RedisServer

# Each is a function of that name in that module.
MEASUREMENTS = {
    "admission": "in_process",
    "steps": "steps",
    "windows": "windows",
    "many_tools": "windows",
    "window_memory": "windows",
    "window_writes": "windows",
    "live": "latency",
    "ingest": "throughput",
    "workers": "throughput",
    "idle_watches": "watches",
    "large_space": "spaces",
    "small_spaces": "spaces",
    "neighbours": "tenants",
    "audit": "tenants",
    "listings": "tenants",
    "cold": "tenants",
    "proxy": "proxy",
    "operations": "operations",
}
_WITHOUT_KAFKA = {"admission", "steps", "windows", "many_tools", "window_memory", "proxy"}
# The servers have sessions of their own, and would outlive a run that was ended without its clean-up.
_SIGTERM_AS_INTERRUPT = (signal.SIGTERM, signal.default_int_handler)
_PACKAGES = ("faust-streaming", "kafka-python", "onnxruntime", "numpy", "bm25s")


def main() -> None:
    options = _options()
    # A developer's own servers and policies must not reach a benchmark.
    for name in [name for name in os.environ if name.startswith("FOREBAY_")]:
        del os.environ[name]
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    results: Figures = json.loads(options.out.read_text()) if options.only and options.out.exists() else {}
    failed = []
    signal.signal(*_SIGTERM_AS_INTERRUPT)
    with TemporaryDirectory(prefix="forebay-bench-") as folder, ExitStack() as servers:
        kafka = KafkaServer(Path(folder, "kafka"))
        if not _WITHOUT_KAFKA.issuperset(options.only or MEASUREMENTS):
            servers.enter_context(kafka)
        for name in options.only or MEASUREMENTS:
            print(f"{name} ...", file=sys.stderr, flush=True)
            start, load = monotonic(), os.getloadavg()[0]
            with RedisServer(Path(folder, name)) as redis:
                bench = Bench(options.shared, redis.directory, kafka.address, redis.address, options.scale)
                try:
                    results |= (figures := _measure(name, bench))
                    failed += figures.get("failed_operations", [])
                except Exception:  # The others still run, and this one can be run again by its name.
                    traceback.print_exc()
                    failed.append(name)
                    continue
            run = {"seconds": round(monotonic() - start), "scale": options.scale, "load_before": round(load, 2)}
            results |= {"runs": results.get("runs", {}) | {name: run}, "machine": _machine()}
            headline = {key: round(results[key], 2) for key in TARGETS if key in results}
            options.out.write_text(json.dumps(headline | results | headline, indent=1) + "\n")
    for key, target in TARGETS.items():
        if key in results:
            verdict = "reached" if target.headroom(results[key]) >= 1 else "MISSED"
            figure = round(results[key], 2)
            print(f"{key:24}{figure:>9,g}   must reach {target.must:<6,g} {verdict:8} goal {target.goal:,g}")
    if options.out == RESULTS:
        import_module("benchmarks.plots").draw(results, CHECKOUT / "docs" / "images")
        write_pages(results)
    if failed:
        sys.exit(f"These failed, as shown above: {', '.join(failed)}")


def _measure(name: str, bench: Bench) -> Figures:
    measurement = getattr(import_module(f"benchmarks.{MEASUREMENTS[name]}"), name)
    with ProcessPoolExecutor(1, get_context("spawn"), signal.signal, _SIGTERM_AS_INTERRUPT) as process:
        figures: Figures = process.submit(measurement, bench).result()
        return figures


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Measure Forebay against its references.")
    parser.add_argument("only", nargs="*", metavar="NAME", help=f"of {', '.join(MEASUREMENTS)}; the rest are kept")
    parser.add_argument("--scale", type=float, default=1, help="shrink sizes and counts, as in 0.1; it needs --out")
    parser.add_argument("--out", type=Path, default=RESULTS, help="the results file")
    parser.add_argument("--shared", type=Path, default=CHECKOUT.parent / "shared", help="the folder of public data")
    options = parser.parse_args()
    if unknown := set(options.only) - MEASUREMENTS.keys():
        parser.error(f"no measurement {min(unknown)!r}; there are {', '.join(MEASUREMENTS)}")
    if not 0.01 <= options.scale <= 1 or (options.scale < 1 and options.out == RESULTS):
        parser.error("--scale is from 0.01 to 1, and below 1 it needs --out, to spare the published figures")
    if not (options.shared / "suites").is_dir():
        parser.error(f"{options.shared} does not hold the public data; name its folder with --shared")
    if not options.out.parent.is_dir():
        parser.error(f"--out: there is no folder {options.out.parent}")
    options.shared = options.shared.resolve()
    return options


def _machine() -> Figures:
    described = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    models = [line.partition(":")[2].strip() for line in described if line.startswith("model name")]
    return {
        "processor": models[0] if models else platform.machine(),
        "cores": os.cpu_count(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "python": platform.python_version(),
        "packages": {name: version(name) for name in _PACKAGES},
    }


if __name__ == "__main__":
    main()
