"""Checks the arguments of a listing call."""

from typing import TypeVar

from pydantic import ValidationError

from forebay.schemas.codec import describe
from forebay.schemas.errors import InvalidRecord
from forebay.schemas.listings import Search

S = TypeVar("S", bound=Search)


def checked_search(kind: type[S], /, **fields: object) -> S:
    """Validate a listing's arguments. One that is None keeps its default."""
    try:
        return kind.model_validate({name: value for name, value in fields.items() if value is not None})
    except ValidationError as error:
        raise InvalidRecord(describe(error, kind)) from None
