"""Break the pipeline under load, on a Kafka and a Redis of the campaign's own, and count the harm."""

import argparse
import os
import signal
import sys
from contextlib import nullcontext
from fnmatch import fnmatch
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

from faults.campaign import TAKEOVER_SECONDS, run_faults
from faults.catalogue import FAULTS
from faults.rig import own_servers, rig_for
from forebay.stack.members import without_connection_settings

_MUTANTS = ("no-fence", "early-ack", "stale-shared", "kept-grant", "no-run-id")
_HEADINGS = ("Fault", "Events", "Bundles", "Lost", "Applied twice", "Wrong bundles", "Recovery, s")


def main():
    options = _options()
    faults = [fault for fault in FAULTS if any(fnmatch(fault.name, pattern) for pattern in options.faults or "*")]
    if options.list or not faults:
        print(*(fault.name for fault in FAULTS), sep="\n")
        return 0 if faults else "no fault has such a name; these are all"
    for name in os.environ.keys() - without_connection_settings(os.environ).keys():
        del os.environ[name]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGALRM, lambda *_: sys.exit(f"the campaign did not end within {options.minutes} minutes"))
    signal.alarm(options.minutes * 60)
    began, results = monotonic(), []
    _print_row(_HEADINGS)
    _print_row(["---", *["---:"] * 6])
    place = nullcontext(options.keep) if options.keep else TemporaryDirectory(prefix="forebay-faults-")
    with place as folder, own_servers(Path(folder)) as servers:
        for family, members in groupby(faults, lambda fault: fault.family):
            waiting = list(members)
            while waiting:  # After a failure, the rest get a new deployment.
                with rig_for(family, servers, Path(folder), options.mutant) as rig:
                    for result in run_faults(rig, waiting[:], options.seed, options.events / len(faults)):
                        results.append(result)
                        del waiting[0]
                        recovery = f"{result.load.recovery:.1f}" if result.load.recovery else "-"
                        ending = "FAILED" if result.failure else "stops" if result.has_stopped else recovery
                        _print_row([result.name, *_counts(result), ending])
                        print(*(f"  {problem}\n" for problem in result.problems), sep="", end="", file=sys.stderr)
                    rig.redis.flushall()
    _print_row(["all", *map(sum, zip(*map(_counts, results), strict=True)), ""])
    print(f"\nSeed {options.seed}, {monotonic() - began:.0f} s.")
    problems = [f"{result.name}: {problem}" for result in results for problem in result.problems]
    problems += [f"{result.name}: not served again within {TAKEOVER_SECONDS} s" for result in results if result.is_slow]
    return "\n".join(problems) or 0


def _options():
    parser = argparse.ArgumentParser(prog="python -m faults", description=__doc__)
    parser.add_argument("faults", nargs="*", help="names, or patterns such as 'redis-*'; by default all")
    parser.add_argument("--list", action="store_true", help="print the faults' names")
    parser.add_argument("--seed", type=int, default=1, help="of the load")
    parser.add_argument("--events", type=int, default=200_000, help="at least this many, shared among the faults")
    parser.add_argument("--minutes", type=int, default=45, help="give up after this long")
    parser.add_argument("--mutant", choices=_MUTANTS, default="", help="break the workers on purpose")
    parser.add_argument("--keep", metavar="FOLDER", help="leave the data and the logs here")
    return parser.parse_args()


def _counts(result):
    bundles = sum(driver.bundles for driver in result.load.drivers)
    return [result.load.sent, bundles, *map(len, vars(result.findings).values())]


def _print_row(cells):
    rest = (f"{f'{c:,}' if isinstance(c, int) else c:>{len(h)}}" for c, h in zip(cells[1:], _HEADINGS[1:], strict=True))
    print(f"| {cells[0]:30} | {' | '.join(rest)} |", flush=True)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
