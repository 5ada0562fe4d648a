"""The output formats."""

from functools import lru_cache

from forebay.core.formats import FORMATS
from forebay.core.layouts.base import Layout
from forebay.core.layouts.providers.layout import LayoutOptions, ProviderLayout
from forebay.core.layouts.text import TextLayout
from forebay.core.policy import Policy
from forebay.core.tokens import Counter

_text_layout = lru_cache(maxsize=16)(TextLayout)


def layout_for(format: str, counter: Counter, policy: Policy, options: LayoutOptions | None = None) -> Layout:
    """The layout for one request."""
    if format == "text":
        return _text_layout(counter)
    return ProviderLayout(FORMATS[format], counter, policy, options or LayoutOptions())
