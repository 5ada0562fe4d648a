"""Structured logs: one JSON object a line on stderr, with no credential and no candidate's text."""

import logging
import os
import re
import traceback
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

import orjson

from forebay.schemas.errors import ForebayError, SetupError

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message", "data"}
# Below these levels, libraries log records' values or a line for every retry.
_LIBRARIES = {"faust": logging.ERROR, "mode": logging.ERROR, "aiokafka": logging.CRITICAL, "kafka": logging.CRITICAL}
# Faust's services log under the module of their subclass.
_LIBRARIES["forebay.agents.faust_app"] = logging.ERROR


def _message(record: logging.LogRecord) -> str:
    """Format a log message without the exception text that asyncio and Faust include, which may quote a user."""
    if record.name == "asyncio":
        return re.split(r"[\n(<]", record.getMessage(), maxsplit=1)[0]
    if isinstance(record.args, tuple):
        record.args = tuple(type(part).__name__ if _is_foreign(part) else part for part in record.args)
    return record.getMessage()


def _is_foreign(part: object) -> bool:
    return isinstance(part, BaseException) and not isinstance(part, ForebayError | SetupError)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _message(record).encode(errors="replace").decode(),
            **{name: value for name, value in vars(record).items() if name not in _STANDARD},
        }
        if record.exc_info and (error := record.exc_info[1]):
            # An exception's message may quote a user's text, so only its type and place are kept.
            frames = traceback.extract_tb(error.__traceback__)
            line |= {"error": type(error).__name__, "stack": [f"{Path(f.filename).name}:{f.lineno}" for f in frames]}
        return orjson.dumps(line, default=lambda value: type(value).__name__).decode()


def configure_logging(stream: IO[str] | None = None, default_level: str = "INFO") -> None:
    """FOREBAY_LOG_LEVEL sets the level of Forebay's own loggers."""
    level = os.environ.get("FOREBAY_LOG_LEVEL", "").upper() or default_level
    if level not in logging.getLevelNamesMapping():
        raise SetupError("FOREBAY_LOG_LEVEL must be debug, info, warning or error")
    handler = logging.StreamHandler(stream)
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("forebay").setLevel(level)
    for name, floor in _LIBRARIES.items():
        logging.getLogger(name).setLevel(floor)
