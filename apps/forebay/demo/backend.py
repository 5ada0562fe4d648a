"""Where the demo runs, and with what: the best that this machine can have, with a word on whatever it cannot."""

import os
import signal
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from tempfile import TemporaryDirectory

from forebay.client import Client, Refused, SetupError, connect
from forebay.stack import running
from forebay.stack.environment import without_connection_settings
from forebay.stack.foreground import interrupt_once
from forebay.streams.counters import Counters
from forebay.streams.encoder import load_encoder
from forebay.streams.settings import load_settings
from forebay.terminal.output import say, working

_SPARE_TOKENIZER = "gpt2"
_SPARE_SOURCE = f"{_SPARE_TOKENIZER}=openai-community/gpt2"
_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass(frozen=True)
class DemoBackend:
    client: Client
    description: str


@contextmanager
def open_demo_backend(url: str | None, in_process: bool) -> Iterator[DemoBackend]:
    if url:
        # Replay counts tokens here, so it needs the spare if the workers use it.
        with connect(url, tokenizers=(_SPARE_SOURCE, *load_settings().tokenizers)) as client:
            yield DemoBackend(client, "on the pipeline that you named")
        return
    with ExitStack() as held:
        for number in _ENDINGS:
            held.callback(signal.signal, number, signal.getsignal(number))
        interrupt_once()
        # The scenes are about the default policy. The worker, a child process, reads its settings from here too.
        held.enter_context(_environment(without_connection_settings(os.environ), FOREBAY_POLICIES=""))
        with working("loading the tokenizer and the encoder"):
            os.environ.update(_tokenizer_settings() | _encoder_settings())
        address = None if in_process else _start_servers(held)
        client = held.enter_context(connect(address))
        try:
            yield DemoBackend(client, "on real Kafka, Faust and Redis" if address else "in process, with no servers")
        finally:
            for number in _ENDINGS:  # A Ctrl-C during the clean-up would leave servers running.
                signal.signal(number, signal.SIG_IGN)


def _start_servers(held: ExitStack) -> str | None:
    folder = held.enter_context(TemporaryDirectory(prefix="forebay-demo-"))
    try:
        return held.enter_context(running(folder))
    except SetupError as error:
        say(f"The servers cannot be had, so the demo runs in process. The cause: {error}")
        return None


def _tokenizer_settings() -> dict[str, str]:
    settings = load_settings()
    try:
        Counters(settings.tokenizer, settings.tokenizers).get()
    except Refused as error:
        say(f"Counting with {_SPARE_TOKENIZER} instead of {settings.tokenizer}: {error}")
        Counters(_SPARE_TOKENIZER, [_SPARE_SOURCE]).check()
        return {"FOREBAY_TOKENIZER": _SPARE_TOKENIZER, "FOREBAY_TOKENIZERS": _SPARE_SOURCE}
    return {}


def _encoder_settings() -> dict[str, str]:
    try:
        load_encoder(load_settings().encoder)
    except SetupError as error:
        say(f"Matching by words alone: {error}")
        return {"FOREBAY_ENCODER": "none"}
    return {}


@contextmanager
def _environment(variables: Mapping[str, str], **more: str) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.clear()
    os.environ.update(variables, **more)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
