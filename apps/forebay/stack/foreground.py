"""Keeps a command in the foreground until its user ends the stack."""

import signal
from pathlib import Path
from time import sleep

from forebay.stack.logs import tail, tell
from forebay.stack.state import locked_state

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def interrupt_once() -> None:
    """Make the first Ctrl-C, SIGTERM or SIGHUP raise KeyboardInterrupt, and ignore more during the clean-up."""

    def interrupt(*_: object) -> None:
        for number in _ENDINGS:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in _ENDINGS:
        # What `nohup` told us to ignore stays ignored.
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, interrupt)


def watch(directory: Path) -> None:
    """Report each member that dies. Return when none is left, as after `forebay down`."""
    before: set[str] = set()
    while True:
        with locked_state(directory) as state:
            now = set(state.running())
        if not now:
            return
        for name in before - now:
            tell(f"{name} has stopped; `forebay up` starts it again. {tail(directory / name / f'{name}.log')}")
        before = now
        sleep(0.5)
