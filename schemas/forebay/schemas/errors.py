"""The exceptions that callers see, named for the reaction that they need."""

from typing import Self

from forebay.schemas.bundle import Problem
from forebay.schemas.codes import ErrorCode


class ForebayError(Exception):
    """Any typed failure. `code` is from the closed set."""

    def __init__(self, code: ErrorCode, message: str, id: str | None = None) -> None:
        super().__init__(code, message)
        self.code, self.message, self.id = code, message, id

    def __str__(self) -> str:
        return self.message

    @property
    def problem(self) -> Problem:
        return Problem(code=self.code, message=self.message, id=self.id)


class Refused(ForebayError):
    """The input is at fault: sending it again unchanged will not help."""


class Unavailable(ForebayError):
    """The service did not answer in time: try again, or go on without a bundle."""


class InvalidRecord(Refused):
    """A record that is not in the wire format. It keeps whatever identity was readable."""

    def __init__(self, message: str, readable: dict[str, str] | None = None) -> None:
        super().__init__(ErrorCode.INVALID_RECORD, message)
        self.readable = readable or {}

    def __reduce__(self) -> tuple[type[Self], tuple[str, dict[str, str]]]:
        return type(self), (self.message, self.readable)


class SetupError(Exception):
    """Something that an operator must put right. The message says what to do."""


_TRANSIENT = {ErrorCode.DEADLINE_EXCEEDED, ErrorCode.TABLES_NOT_READY, ErrorCode.OVERLOADED, ErrorCode.UNAVAILABLE}


def error_for(problem: Problem) -> ForebayError:
    """The exception that an error bundle or a rejected outcome stands for."""
    if problem.code is ErrorCode.INVALID_RECORD:
        return InvalidRecord(problem.message)
    if problem.code is ErrorCode.INTERNAL:
        return ForebayError(problem.code, problem.message)
    return (Unavailable if problem.code in _TRANSIENT else Refused)(problem.code, problem.message, problem.id)
