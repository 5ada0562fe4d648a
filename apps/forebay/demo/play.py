"""Plays the scenes in order, on the best that this machine can have, with a word on whatever it cannot."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from secrets import token_hex
from tempfile import TemporaryDirectory
from time import monotonic
from unittest.mock import patch

from forebay.client import Client, Refused, SetupError, connect
from forebay.demo.scenes import SCENES, SceneContext, SceneFailed
from forebay.demo.screen import Screen
from forebay.stack import running
from forebay.stack.local import ENDING_SIGNALS, interrupt_once
from forebay.stack.members import without_connection_settings
from forebay.streams.counters import Counters
from forebay.streams.encoder import load_encoder
from forebay.streams.settings import load_settings
from forebay.terminal.output import FAILED, say, working

_SPARE_TOKENIZER = "gpt2"
_SPARE_SOURCE = f"{_SPARE_TOKENIZER}=openai-community/gpt2"


def play(url: str | None, in_process: bool) -> None:
    screen = Screen()
    screen.tell("Forebay decides what enters an AI agent's context window.", "bold")
    with _connected(url, in_process) as (client, where):
        context, began = SceneContext(client, screen, f"demo-{token_hex(4)}"), monotonic()
        screen.tell(f"Scripted agents move an orders database, {where}.")
        screen.tell("Each box is a bundle: what a model would be given.")
        for number, (title, scene) in enumerate(SCENES.items(), 1):
            screen.title(f"{number}. {title}")
            try:
                screen.tell(scene(context), "bold green")
            except SceneFailed as failure:
                say(f"forebay: scene {number} did not come out: {failure}")
                sys.exit(FAILED)
        screen.title(f"Done in {monotonic() - began:.1f} s, with tokens counted by {context.bundles[0].tokenizer}")
        if url:
            screen.tell("The demo's space is still there. With the same --url:")
            screen.tell(f"  forebay why plan --space {context.space}")
            screen.tell(f"  forebay erase --all --space {context.space}")
        else:
            screen.tell("Next: `forebay up` starts a pipeline that stays; `forebay --help` has the rest.")


@contextmanager
def _connected(url: str | None, in_process: bool) -> Iterator[tuple[Client, str]]:
    """Give a client, and the words for what it runs on."""
    if url:
        # Replay counts tokens here, so it needs the spare if the workers use it.
        with connect(url, tokenizers=(_SPARE_SOURCE, *load_settings().tokenizers)) as client:
            yield client, "on the pipeline that you named"
        return
    with ExitStack() as held:
        for number in ENDING_SIGNALS:
            held.callback(signal.signal, number, signal.getsignal(number))
        interrupt_once()
        # The scenes are about the default policy. The worker, a child process, reads its settings from here too.
        held.enter_context(patch.dict(os.environ, without_connection_settings(os.environ), True, FOREBAY_POLICIES=""))
        with working("loading the tokenizer and the encoder"):
            os.environ.update(_tokenizer_settings() | _encoder_settings())
        address = None if in_process else _start_servers(held)
        client = held.enter_context(connect(address))
        try:
            yield client, "on real Kafka, Faust and Redis" if address else "in process, with no servers"
        finally:
            for number in ENDING_SIGNALS:  # A Ctrl-C during the clean-up would leave servers running.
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
