from random import Random
from uuid import UUID

import pytest

from forebay.streams.secrets import has_card_number


@pytest.mark.parametrize(
    "text",
    [
        "4111111111111111",
        "Charge 4111 1111 1111 1111 for the order.",
        "Pays with 5555-5555-5555-4444, as always",
        "3782 822463 10005",
        "3056 930902 5904",
        "6011.1111.1111.1117",
        "2223003122003222",
        "4242 4242 4242 4242 12/27 123",
        "4242 4242 4242 4242 1227 is her card and its expiry",
        "4242 4242\n4242 4242",
        "4242 - 4242 - 4242 - 4242",
        "4242\u20134242\u20134242\u20134242",
        "4242\u00a04242\u00a04242\u200b4242",
        "42 42 42 42 42 42 42 42",
        "我的卡号是６２００００００００００００05",
        "٤١١١ ١١١١ ١١١١ ١١١١",
        "Visa4111111111111111",
        "Her old Visa is 4222222222222.",
        '{"card_number":4111111111111111}',
        "Order 17 was paid 4111111111111111",
        "The card for this booking is 4111 1111 1111 1111.",
        "Use Visa for the invoice: 4111111111111111",
        "Card to use next time: 4111 1111 1111 1111",
        "credit card id 4111 1111 1111 1111",
        "Payment for the order is 4111111111111111, expiry 04/29",
    ],
)
def test_a_card_number_is_found_however_it_is_written(text):
    assert has_card_number(text)


@pytest.mark.parametrize(
    "text",
    [
        "Her Visa ends in 1111.",
        "card 4111 1111 1111 1112",
        "Order 4111111111111111 was paid by card.",
        "tracking number: 4111 1111 1111 1111",
        '{"requestId": 4111111111111111}',
        '{"card": "visa", "transaction_id": 4111111111111111}',
        "Paid by card, order number 4111111111111111",
        "ORD-4111111111111111",
        "0.4111111111111111",
        "IMEI 490154203237518",
    ],
)
def test_a_number_that_is_called_something_else_is_none(text):
    assert not has_card_number(text)


def test_ids_timestamps_and_lists_raise_no_alarm():
    rng = Random(0)

    def digits(count):
        return "".join(rng.choices("0123456789", k=count))

    for _ in range(500):
        texts = [
            *(f"The card was last used at 17{digits(count)}." for count in (11, 14, 17)),
            f"2027{digits(10)} and 2027-01-02 15:{digits(2)}:{digits(2)}.{digits(6)}",
            str(UUID(int=rng.getrandbits(128))),
            f"{rng.getrandbits(160):x}",
            f"Post {digits(18)} and post {digits(19)}, barcode 4{digits(12)}",
            f"Call +49 {digits(3)} {digits(4)} {digits(4)}",
            f"DE{digits(2)} {digits(4)} {digits(4)} {digits(4)} {digits(4)} {digits(2)}",
            "Ports " + " ".join(f"4{digits(3)}" for _ in range(6)),
        ]
        assert [text for text in texts if has_card_number(text)] == []


@pytest.mark.parametrize("mark", [",", ", ", "/", " / ", "|", "*", "·"])
def test_a_card_is_found_whatever_parts_its_groups(mark):
    for groups in (["4111", "1111", "1111", "1111"], ["3782", "822463", "10005"]):
        assert has_card_number(f"My card is {mark.join(groups)}.")
    assert not has_card_number(f"The open ports are {mark.join(['4111', '1111', '1111', '1111'])}.")
