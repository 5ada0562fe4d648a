"""Plays the scenes in order."""

import sys
from secrets import token_hex
from time import monotonic

from forebay.demo.backend import open_demo_backend
from forebay.demo.scene_context import SceneContext, SceneFailed
from forebay.demo.scenes import SCENES
from forebay.demo.screen import Screen
from forebay.terminal.output import FAILED, say


def play(url: str | None, in_process: bool) -> None:
    screen = Screen()
    screen.tell("Forebay decides what enters an AI agent's context window.", "bold")
    with open_demo_backend(url, in_process) as backend:
        context, began = SceneContext(backend.client, screen, f"demo-{token_hex(4)}"), monotonic()
        screen.tell(f"Scripted agents move an orders database, {backend.description}.")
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
