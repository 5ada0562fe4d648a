"""Step 2: find the pins, which enter whatever the query is, and the candidates that they require."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from forebay.core.admission.units import Units
from forebay.core.admission.view import View
from forebay.schemas.codes import ErrorCode, Reason
from forebay.schemas.errors import Refused


@dataclass
class Pins:
    slots: set[int] = field(default_factory=set)
    # Named by the request or by their producer. These stay whole unless their `min_form` says otherwise.
    explicit: set[int] = field(default_factory=set)


def find_pins(view: View, units: Units, named: Sequence[str]) -> Pins:
    pins = Pins()
    explicit = [slot for slot in view.linked("pin") if view.is_current(slot)]
    for id in named:
        # An unknown id and a hidden one get the same message, so that it does not reveal which ids exist.
        if (slot := view.find(id)) is None:
            raise Refused(ErrorCode.PIN_UNAVAILABLE, f"the pin {id!r} is not a candidate that this request sees", id)
        if fault := view.fault(slot):
            raise Refused(ErrorCode.PIN_UNAVAILABLE, f"the pin {id!r} cannot enter: {fault}", id)
        explicit.append(slot)
    pins.explicit.update(explicit)
    for slot in explicit:
        unit = [] if slot in pins.slots else units.gather(slot, pins.slots)
        if isinstance(unit, Reason):
            message = f"the pin {view.ids[slot]!r} needs a candidate that is unknown to this request, or cannot enter"
            raise Refused(ErrorCode.PIN_UNAVAILABLE, message, view.ids[slot])
        pins.slots.update(unit)
    return pins
