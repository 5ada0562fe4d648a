"""What libraries log of an exception. The agents' own exceptions are tested on a worker, in tests/faults."""

import json
import subprocess
import sys

PROGRAM = """
import asyncio, logging
from forebay.streams.logs import configure_logging

async def forget():
    asyncio.get_running_loop().create_future().set_exception(ValueError("the heron's address"))

configure_logging()
asyncio.run(forget())
logging.getLogger("faust.app").error("Crashed reason=%r", KeyError("the heron's address"))
"""


def test_a_library_does_not_quote_an_exception():
    log = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True).stderr
    forgotten, crashed = map(json.loads, log.splitlines())
    assert forgotten["error"] == "ValueError"
    assert "KeyError" in crashed["message"]
    assert "heron" not in log
