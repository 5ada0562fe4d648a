"""Plays the scenes in order."""

import sys
from secrets import token_hex
from time import monotonic

from forebay.demo.scenes import SCENES
from forebay.demo.screen import Screen
from forebay.demo.stage import SceneFailed, Stage
from forebay.demo.venue import open_venue
from forebay.terminal.output import FAILED, say


def play(url: str | None, in_process: bool) -> None:
    screen = Screen()
    screen.tell("Forebay decides what enters an AI agent's context window.", "bold")
    with open_venue(url, in_process) as venue:
        stage, began = Stage(venue.client, screen, f"demo-{token_hex(4)}"), monotonic()
        screen.tell(f"Scripted agents move an orders database, {venue.description}.")
        screen.tell("Each box is a bundle: what a model would be given.")
        for number, (title, scene) in enumerate(SCENES.items(), 1):
            screen.title(f"{number}. {title}")
            try:
                screen.tell(scene(stage), "bold green")
            except SceneFailed as failure:
                say(f"forebay: scene {number} did not come out: {failure}")
                sys.exit(FAILED)
        screen.title(f"Done in {monotonic() - began:.1f} s, with tokens counted by {stage.bundles[0].tokenizer}")
        if url:
            screen.tell("The demo's space is still there. With the same --url:")
            screen.tell(f"  forebay why plan --space {stage.space}")
            screen.tell(f"  forebay erase --all --space {stage.space}")
        else:
            screen.tell("Next: `forebay up` starts a pipeline that stays; `forebay --help` has the rest.")
