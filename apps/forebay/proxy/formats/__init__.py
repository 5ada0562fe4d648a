"""What the proxy must know of each API beyond its messages: its routes, responses and streams."""

from forebay.proxy.formats.anthropic import Anthropic
from forebay.proxy.formats.base import Format, StreamTranslator
from forebay.proxy.formats.chat import Chat
from forebay.proxy.formats.responses import Responses

_FORMATS = (Chat(), Responses(), Anthropic())

__all__ = ["Format", "StreamTranslator", "format_at"]


def format_at(path: str) -> Format | None:
    return next((format for format in _FORMATS if format.route.search(path)), None)
