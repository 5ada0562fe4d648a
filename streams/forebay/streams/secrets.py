"""Finds credentials and payment card numbers in text. None of detect-secrets' detectors may call its provider."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from itertools import combinations
from typing import Any

# Entropy alone flags every commit hash and request id, and an address is no credential.
_LEFT_OUT = {"Base64HighEntropyString", "HexHighEntropyString", "IPPublicDetector"}
# What the library lacks: newer model providers' keys, authorization headers, and an assignment without quotes.
_NAME = r"(?:password|passwd|secret|api[_ -]?key|access[_ -]?key|token)"
_MIXED = r"(?=\S{0,40}\d)(?=\S{0,40}[A-Za-z])"
# The name of a setting, an algorithm or a variable, such as `4096tokens`, `sha256-hashed` or `GITHUB_TOKEN_2`.
_WORDY = (
    r"(?!(?i:\d+[a-z]+\b|(?:base|sha|md|aes|rsa|utf|oauth|argon|bcrypt|pbkdf|[ehr]s)-?\d)"
    r"|(?:[A-Z][A-Z\d]{0,15}_){1,6}(?:TOKEN|KEY|SECRET|PASSWORD)(?:_?V?\d\d?)?[`.,;)]{0,2}(?!\S))"
)
_MORE = re.compile(
    r"\bsk-(?:ant|proj)-[\w-]{20}|\bsk-[A-Za-z0-9]{32}|\bAIza[\w-]{35}|\bhf_[A-Za-z0-9]{30}|\bgithub_pat_\w{22}"
    rf"|\bBearer {_MIXED}[\w.~+/-]{{24}}|(?i:authorization)\W{{1,4}}Basic (?=[a-z]*[A-Z0-9])[A-Za-z0-9+/]{{12}}"
    rf"|(?i:{_NAME})(?:\s{{0,8}}[=:]\s{{0,8}}| is ){_MIXED}{_WORDY}[^\s$<{{]\S{{7}}"
    r"|(?:PASSWORD|PASSWD|SECRET|API_KEY)=[A-Za-z0-9][^\s(\[]{7,200}+(?![(\[])"
)
# The keyword detector takes any quoted value of a name that holds `secret` or `password`, even of `secret_name`.
_ABOUT_A_SECRET = re.compile(rf"{_NAME}(?=[_-]?(?:name|file|path|ref|url|type|policy|field)\b)", re.IGNORECASE)
# Some detectors take quadratic time in the length of a line.
_PIECE, _OVERLAP = 1000, 200

_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"))
_DIGIT_GROUPS = re.compile(r"\d++(?:(?:\s{0,2}[-‐-―−]\s{0,2}|\s{1,3}|[._])\d++)*+")
# Commas, slashes and the like mostly part one number from the next, unless the groups have a card's sizes.
_PRINTED_WITH_MARKS = re.compile(r"(?<!\d)\d{4}( ?[,/|;:*·•] ?)(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{4,5})(?!\d)")
# The prefixes and lengths of Visa, Mastercard, Mir, American Express, Diners, JCB, Discover, UnionPay and RuPay.
_NETWORK = re.compile(
    r"4\d{15}|5[0-8]\d{14}|2(?:20[0-4]|22[1-9]|2[3-9]\d|[3-6]\d\d|7[01]\d|720)\d{12}|3[47]\d{13}"
    r"|3(?:0[0-5]|[689]\d)\d{11}|35\d{14}|6\d{15}"
)
_CARD_WORD = re.compile(
    r"cards?(?![a-z])|cardn|\b(?:visa|amex|american express|maestro|discover|diners|jcb|unionpay|cc|pan|cv[vc]2?)\b"
    r"|tarjeta|karte|carte|cartão|carta|kaart|карт|卡|カード|카드|بطاقة|कार्ड"
)
# A word that makes the number after it something else. One number in ten passes the checksum by chance.
_OTHER_LABEL = re.compile(
    r"(?:(?<![a-z])(?:id|ref|reference|order|invoice|ticket|tracking|shipment|parcel|serial|imei|iban|isbn|ean|sku|trace"
    r"|span|job|run|build|request|transaction|session|booking|case|timestamp|ts|time|seed|offset|bytes|hash|nonce)s?)"
    r"(?:[\W_]{0,3}(?:number|num|no|nr|code|is|was))*[\W_]{0,4}$"
)
_ID_WORD = re.compile(r"(?:id|ref|reference|number|num|no|nr|code)\b")
_CARD_DETAIL = re.compile(r"\W{0,4}(?:exp(?:iry|ires|iration)?|cv[vc]2?)\b")
_CONTEXT_CHARS, _MOST_GROUPS = 40, 24


def has_secret(text: str) -> bool:
    return has_card_number(text) or any(
        _MORE.search(piece) or any(next(detector.analyze_string(piece), None) for detector in _detectors())
        for piece in _pieces(_ABOUT_A_SECRET.sub("its", text))
    )


def has_card_number(text: str) -> bool:
    """Whether a number passes the Luhn check, and either its shape or the words beside it make it a card's."""
    text = text if text.isascii() else unicodedata.normalize("NFKC", text.translate(_INVISIBLE))
    if _CARD_WORD.search(text.lower()):
        text = _PRINTED_WITH_MARKS.sub(lambda found: found[0].replace(found[1], " "), text)
    for found in _DIGIT_GROUPS.finditer(text):
        if len(found[0]) < 13:
            continue
        before = text[max(found.start() - _CONTEXT_CHARS, 0) : found.start()]
        after = text[found.end() : found.end() + _CONTEXT_CHARS]
        groups = ["".join(str(int(digit)) for digit in group[:20]) for group in re.findall(r"\d+", found[0])]
        label = re.sub(r"(?<=[a-z])(?=I[dD])", " ", before).lower()
        if _is_called_something_else(label, found[0], after.lower()) or re.fullmatch(r"\d+\.\d+", found[0]):
            continue
        is_called_a_card = bool(_CARD_WORD.search(f"{label} {after.lower()}"))
        is_in_a_name = re.search(r"[A-Za-z][-_/]?$", before) or re.match(r"[-_]?[A-Za-z]", after)
        if (is_called_a_card or not is_in_a_name) and any(map(_passes_luhn, _card_shaped(groups, is_called_a_card))):
            return True
    return False


def _is_called_something_else(before: str, number: str, after: str) -> bool:
    """In "the card for this order is …" the word before the number is not its label, as it is in "order id …"."""
    if not (label := _OTHER_LABEL.search(before)):
        return False
    is_about_a_card = _CARD_WORD.search(before) or _CARD_DETAIL.match(after)
    return not is_about_a_card or (number.isdigit() and bool(_ID_WORD.search(label[0])))


def _card_shaped(groups: list[str], is_called_a_card: bool) -> Iterator[str]:
    """The stretches of a row of digit groups that could be a card's number, as one before its expiry date is."""
    for start, end in combinations(range(min(len(groups), _MOST_GROUPS) + 1), 2):
        digits, sizes = "".join(groups[start:end]), [len(group) for group in groups[start:end]]
        is_whole = end - start == len(groups)
        is_printed = len(sizes) == 1 or sizes[:3] in ([4, 4, 4], [4, 6, 5], [4, 6, 4])
        if not (13 <= len(digits) <= 19 and (is_whole or is_printed)):
            continue
        # In a list of numbers of one size, such as ports, some four in a row would pass by chance.
        is_list = not is_whole and all(len(group) == 4 for group in groups)
        has_network = bool(_NETWORK.fullmatch(digits)) or (sizes == [4, 4, 4, 4, 3] and digits[0] in "456")
        if (has_network or digits[0] in "3456") if is_called_a_card else (has_network and not is_list):
            yield digits


def _passes_luhn(digits: str) -> bool:
    return sum(sum(divmod(int(digit) * (1 + at % 2), 10)) for at, digit in enumerate(reversed(digits))) % 10 == 0


def _pieces(text: str) -> Iterator[str]:
    for line in text.splitlines():
        for start in range(0, max(len(line) - _OVERLAP, 1), _PIECE - _OVERLAP):
            yield line[start : start + _PIECE]


@cache
def _detectors() -> list[Any]:
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class

    return [kind() for kind in get_mapping_from_secret_type_to_class().values() if kind.__name__ not in _LEFT_OUT]
