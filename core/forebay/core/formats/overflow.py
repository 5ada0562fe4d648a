"""Reads a server's complaint that a request is too long. Any server may stand behind any format, so all are here."""

import re
from typing import NamedTuple

_OVERFLOW = re.compile(
    r"context[_ ](length|window|size)[_ ](has been )?exceed|exceed_context_size"
    r"|maximum (context|prompt|model) (length|size)"
    r"|(prompt|input)( token length)?( is)? too long|too many input tokens|exceeded model token limit|request_too_large"
    r"|(exceeds?|greater than|longer than|overflows)( the)?( model's| available| maximum)* context"
    r"|context (length )?(is only|of only)|exceeds (the )?max(imum)? (number of tokens|length|allowed input)"
    r"|token count of \d+ exceeds|reduce the length of the messages|range of input length"
    r"|total message size \d+ exceeds|max_tokens must be at least 1, got -|`max_new_tokens` must be <=",
    re.IGNORECASE,
)
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns).replace("N", r"(?<!\d)(\d{1,9})"), re.IGNORECASE)


_LIMIT = _any_of(
    r"(?:context|prompt|model) (?:length|size) (?:is only|of only|is|of) N",  # OpenAI, vLLM, xAI, LM Studio
    r"context (?:length|size) \(N",  # Together, llama.cpp
    r"(?:tokens|\d) > N(?!\d| -)",  # Anthropic
    r"(?:token limit:|limit of|max input tokens:|n_ctx\W+) ?N",  # Kimi, Copilot, Bedrock, llama.cpp
    r"allowed \(N",  # Gemini
    r"with N maximum",  # Mistral
)
_PROMPT = _any_of(
    r"N (?:tokens >|\+ \d|input tokens|in the messages|in your prompt|of text input|tokens from the input)",
    r"(?:resulted in|prompt contains|n_prompt_tokens\W+|token count(?: of|:)?|input \(|request \() ?\(?N",
)
_PROMPT_AND_REPLY = _any_of(r"(?:requested:?(?: about)?|request contains) N(?!\d| output)")
_REPLY = _any_of(r"\d \+ N >", r"N (?:output tokens|in the output|(?:tokens )?(?:in|for) the completion)")
_READ_BYTES = 8192


class Overflow(NamedTuple):
    """By the server's own count: the most tokens that the prompt may have, and how many it had. It may say neither."""

    room: int | None
    size: int | None


def overflow_in(error: bytes, reply: int = 0) -> Overflow | None:
    """Read an error's body, or give None if length was not its cause. `reply` is the request's limit on its reply."""
    text = _THOUSANDS.sub("", error[:_READ_BYTES].decode(errors="replace").replace("\\u003e", ">"))
    if not _OVERFLOW.search(text):
        return None
    limit, prompt, both, stated = (_number(each, text) for each in (_LIMIT, _PROMPT, _PROMPT_AND_REPLY, _REPLY))
    # If the prompt alone is said to be too long, the server may not count the reply against its limit.
    reply = stated or (0 if prompt > limit else reply)
    room, size = limit - reply, both - reply if both else prompt
    if room <= 0:
        return Overflow(None, None)
    # vLLM stops counting at the limit, and then says "at least".
    return Overflow(room, size if size > room and "at least" not in text else None)


def _number(pattern: re.Pattern[str], text: str) -> int:
    return int(found[found.lastindex or 0]) if (found := pattern.search(text)) else 0
