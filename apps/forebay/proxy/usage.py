"""What a call cost by the provider's own figures, and what it would have sent without Forebay."""

from contextlib import suppress

import genai_prices

from forebay.core.formats import Format, Json, Meter, without_credentials
from forebay.core.tokens import Counter
from forebay.schemas.limits import MAX_NAME_CHARS
from forebay.schemas.usage import Usage


def usage_of(response: Json, format: Format, model: str) -> Usage | None:
    if not isinstance(given := response.get("usage"), dict) or not given:
        return None
    model, tokens = str(response.get("model") or model)[:MAX_NAME_CHARS], format.tokens(given)
    # Some routers state what they charged.
    is_stated = isinstance(cost := given.get("cost"), int | float) and cost >= 0
    return Usage.model_validate(
        {"model": model or None, "cost": cost if is_stated else _price(model, tokens), **tokens}
    )


def original_tokens(body: Json, format: Format, counter: Counter) -> int:
    """The text of the client's own request, counted as a bundle is."""
    meter, tools = Meter(counter), body.get("tools") or []
    messages = meter.value([body.get(format.instructions_key), format.messages_in(body)])
    return Meter.PER_REQUEST + messages + sum(meter.tool(without_credentials(tool)) for tool in tools)


def _price(model: str, tokens: dict[str, int]) -> float | None:
    """From the list prices that ship with `genai-prices`. It is never asked to fetch newer ones."""
    with suppress(LookupError, ValueError):  # The model is not listed, or the provider's figures do not add up.
        used = genai_prices.Usage(
            input_tokens=tokens["input_tokens"],
            cache_read_tokens=tokens["cached_tokens"],
            cache_write_tokens=tokens["cache_write_tokens"],
            output_tokens=tokens["output_tokens"],
        )
        return float(genai_prices.calc_price(used, model).total_price)
    return None
