"""What a message's images and files cost, by the rules that the providers publish."""

import logging
from base64 import b64decode
from collections.abc import Sequence
from io import BytesIO
from math import ceil

import imagesize

from forebay.core.formats import ANTHROPIC, CHAT, RESPONSES, Media

_PAGE_PIXELS = (1275, 1650)  # A letter page at 150 dots an inch.
_PAGES_READ = 8
_CHARS_A_TOKEN = 3.5
# For a file that cannot be opened: how large a page is taken to be, and how much text it is taken to hold.
_BYTES_A_PAGE, _TOKENS_A_PAGE = 50_000, 750
# Ten tokens for each second of sound at 128 kbit/s.
_AUDIO_BYTES_A_TOKEN = 1600


def media_tokens(media: Sequence[Media]) -> dict[str, int] | None:
    """Return the total cost by format, or None if a size is unknown and the policy's `block_tokens` must do."""
    costs = [_cost(each) for each in media]
    if not costs or None in costs:
        return None
    openai, anthropic = (sum(cost[side] for cost in costs if cost) for side in (0, 1))
    return {CHAT: openai, RESPONSES: openai, ANTHROPIC: anthropic}


def _cost(media: Media) -> tuple[int, int] | None:
    """Return the attachment's tokens for OpenAI and for Anthropic, or None if its size is unknown."""
    try:
        data = b64decode(media.data)
    except ValueError:
        return None
    if not data:
        return None
    if media.kind == "image":
        width, height = imagesize.get(BytesIO(data))
        is_known = width > 0 and height > 0
        return (_openai_image(width, height, media.detail), _anthropic_image(width, height)) if is_known else None
    if media.kind == "audio":
        return (ceil(len(data) / _AUDIO_BYTES_A_TOKEN),) * 2
    if media.media_type.startswith("text/") or media.media_type.endswith(("json", "xml")):
        return (ceil(len(data) / _CHARS_A_TOKEN),) * 2
    # Both providers give the model each page's text, and a picture of it.
    pages, text = _pages_and_text(data)
    return text + pages * _openai_image(*_PAGE_PIXELS, "high"), text + pages * _anthropic_image(*_PAGE_PIXELS, 1568)


def _openai_image(width: float, height: float, detail: str) -> int:
    """Price an image by tiles of 512 pixels and by patches of 32, and take the larger, as the model is unknown."""
    if detail == "low":
        return 85
    patches = min(ceil(width / 32) * ceil(height / 32), 10_000 if detail == "original" else 1536)
    scale = min(1, 2048 / max(width, height))
    scale *= min(1, 768 / (min(width, height) * scale))
    return max(85 + 170 * ceil(width * scale / 512) * ceil(height * scale / 512), patches)


def _anthropic_image(width: float, height: float, most: int = 4784) -> int:
    """Patches of 28 pixels. A larger image is scaled down until it has no more than the model takes."""
    scale = min(1, 2576 / max(width, height))
    return min(ceil(width * scale / 28) * ceil(height * scale / 28), most)


def _pages_and_text(data: bytes) -> tuple[int, int]:
    """A PDF's pages, and the tokens of its text as judged from an even sample of them."""
    from pypdf import PdfReader

    logging.getLogger("pypdf").setLevel(logging.ERROR)
    try:
        pages = PdfReader(BytesIO(data)).pages
        sample = [len(page.extract_text()) for page in pages[:: ceil(len(pages) / _PAGES_READ)]]
        return len(pages), ceil(sum(sample) / len(sample) * len(pages) / _CHARS_A_TOKEN)
    except Exception:  # A damaged or locked file fails in many ways. The provider may still read it.
        count = ceil(len(data) / _BYTES_A_PAGE)
        return count, count * _TOKENS_A_PAGE
