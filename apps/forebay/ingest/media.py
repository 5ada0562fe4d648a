"""What a message's images and files cost, by the rules that the providers publish."""

import logging
from base64 import b64decode
from collections.abc import Sequence
from io import BytesIO
from math import ceil

import imagesize

from forebay.core.formats import FORMATS, Media

_PAGE = (1275, 1650, "page")  # A letter page at 150 dots an inch.
_PAGES_READ = 8
_CHARS_A_TOKEN = 3.5
# For a file that cannot be opened: how large a page is taken to be, and how much text it is taken to hold.
_BYTES_A_PAGE, _TOKENS_A_PAGE = 50_000, 750
# Ten tokens for each second of sound at 128 kbit/s.
_AUDIO_BYTES_A_TOKEN = 1600


def media_tokens(media: Sequence[Media]) -> dict[str, int] | None:
    """Return the total cost by format, or None if a size is unknown and the policy's `block_tokens` must do."""
    sizes = [size for each in media if (size := _size(each))]
    if not media or len(sizes) < len(media):
        return None
    return {
        name: sum(text + images * format.image_tokens(*image) for text, images, image in sizes)
        for name, format in FORMATS.items()
    }


def _size(media: Media) -> tuple[int, int, tuple[float, float, str]] | None:
    """An attachment's tokens of text, its number of pictures, and their width, height and detail."""
    try:
        data = b64decode(media.data)
    except ValueError:
        return None
    if not data:
        return None
    if media.kind == "image":
        width, height = imagesize.get(BytesIO(data))
        return (0, 1, (width, height, media.detail)) if width > 0 and height > 0 else None
    if media.kind == "audio":
        return ceil(len(data) / _AUDIO_BYTES_A_TOKEN), 0, _PAGE
    if media.media_type.startswith("text/") or media.media_type.endswith(("json", "xml")):
        return ceil(len(data) / _CHARS_A_TOKEN), 0, _PAGE
    # Both providers give the model each page's text, and a picture of it.
    pages, text = _pages_and_text(data)
    return text, pages, _PAGE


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
