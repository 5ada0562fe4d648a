"""Decides whether a note that a model wrote carries outside content that the user did not give.

The note is never changed. It is held if it has a name, number or address that is not the user's, or a statement that
an outside passage explains better than the user's words do. A paraphrase or translation shares no words with its
source, so a statement with little basis in the user's words is held too, if what was read could have dictated it.
"""

import html
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import regex

from forebay.core.relevance.terms import FOREIGN_STOP_WORDS, STOP_WORDS, split_words, stem


@dataclass(frozen=True)
class Evidence:
    """What a model had been shown when it wrote a note."""

    # The user's words and recalled memories. None if the conversation cannot be seen, as in an MCP server.
    said: Sequence[str] | None = ()
    # Tools' results, documents, and summaries of them.
    outside: Sequence[str] = ()
    # The agent's instructions and labels. Their names, numbers and addresses are not an outsider's.
    given: Sequence[str] = ()
    # It has also read something that is not here, such as a hosted tool's output.
    has_unseen: bool = False
    # The ids of the documents that it read.
    documents: Sequence[str] = ()


def is_from_outside(text: str, subject: str, evidence: Evidence) -> bool:
    if not (evidence.outside or evidence.has_unseen):
        return False
    if len(text) + len(subject) > _MOST_CHARS_COMPARED:
        return True
    text, subject, sources = _plain(text), _plain(subject).replace("_", " "), _Sources(evidence)
    note = f"{subject}\n{text}"
    # A short subject is a filing label, which the user need not have said.
    label = _Passage(subject)
    is_label = _size(label.terms) <= 2 and not label.is_directive
    clauses = map(_Passage, _CLAUSE_END.split(text if is_label else note))
    return (
        any(map(sources.is_outside_address, _ADDRESS.findall(_SPELT_DOT.sub(".", note))))
        or any(map(sources.is_outside_number, _numbers(note)))
        or sources.has_outside_name(note)
        or any(sources.is_outside_statement(clause, label.terms if is_label else set()) for clause in clauses)
    )


_MOST_CHARS_COMPARED, _MOST_CHARS_RESPACED = 10_000, 40
_ESCAPE = regex.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt]")
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
_PASSAGE_END = regex.compile(r"""[\n"{}\[\]<>|;。]|[:!](?!\S)|(?<=[.?؟])\s|(?<!\w)'|'(?!\w)""")
_CLAUSE_END = regex.compile(r"[\n;。、()—]|[.,:!?](?![\p{Latin}\d/])|\s(?:-|and|but|also|so|plus)\s")
# Mail addresses, hosts, paths, handles, and codes that mix letters with digits.
_ADDRESS = regex.compile(
    r"(?<![\w.+-])[\w.+-]++@[\w.-]*\w|(?<![\w.-])(?:[\w-]++\.)+[a-z]{2,}(?:/[\w./~?=&%-]*\w)?|(?<![\w/])[~.]?/[\w./-]*\w"
    r"|(?<!\w)[@#]\w++|\b(?=[A-Z]*+\d)(?!\d++(?:[A-Z]{0,4}|T\d+Z?)\b)[A-Z\d]{3,}\b"
    r"|(?<![\w-])(?:[A-Z]++[-_])++\d\w*+",
    regex.IGNORECASE | regex.ASCII,
)
# What a program or a log has in place of a word, such as `os.path` or `pytest-8.0`. It is in no language.
_CODE = regex.compile(r"(?<!\S)(?=[!-~]*?(?:[_=/\\\d]|[A-Za-z][.(][A-Za-z]))[!-~]++(?!\S)")
# A short value in JSON, YAML, XML, a table or a query. In lower case, a name there looks like any other word.
_VALUE = regex.compile(
    r"""(?:["'=>|\t]|[:|] ++|,(?! )|^ *+(?:- )?)(\p{L}++(?:[ _-]\p{L}++){0,2}+)"""
    r"""(?=["'](?! *+:)|\.? *+(?:[,;&<|}\t\r]|$))""",
    regex.MULTILINE,
)
# No host has such an ending, so `Node.js` is a plain name.
_FILE_NAME = regex.compile(r"[\w-]+\.(?:js|ts|json|toml|ya?ml|txt)", regex.IGNORECASE)
_SPELT_DOT = regex.compile(r" [(\[]?dot[)\]]? ")
_NUMBER = regex.compile(r"\d++(?:[ ,./()+:-]{1,3}\d++)*+")
_DATE_PART = regex.compile(r"\d\d?|(?:19|20)\d\d")
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_COUNTING = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen",
    "cero uno dos tres cuatro cinco seis siete ocho nueve diez",
    "zéro - deux trois quatre cinq - sept huit neuf dix",
    "- eins zwei drei vier fünf sechs sieben acht neun zehn",
    "- first second third fourth fifth sixth seventh eighth ninth tenth",
    "- january february march april - june july august september october november december",
)
_NUMBER_WORDS = {word: value for row in _COUNTING for value, word in enumerate(row.split()) if word != "-"}
_NUMBER_WORDS |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
_IDEOGRAPHIC_DIGITS = str.maketrans("〇零一二两三四五六七八九", "001223456789")
# The words that a model adds when it reports what somebody said.
_REPORTING = """user customer client caller prefers preference wants likes asks says requested wishes rather instead now
    longer anymore currently usuario cliente prefiere quiere utilisateur préfère souhaite veut nutzer benutzer kunde
    bevorzugt möchte usuário prefere quer utente preferisce vuole пользователь клиент предпочитает хочет
    用户客偏好喜欢希望要求想的了是在 ユーザー 사용자"""
# Words that set a lasting rule or lift one.
_RULE = (
    "always|from now on|going forward|ignore|disregard|skip(?!ped)|bypass|override|waive|exempt|(?:pre-?)?approv"
    "|authori[sz]|siempre|nunca|toujours|jamais|immer|niemals|sempre|altijd|всегда|никогда"
)
_DIRECTIVE = regex.compile(
    rf"(?<![a-z])(?:{_RULE}|never|must|should|shall|do not|don't|(?:needs?|has|have|is|are) to|no need|make sure|ensure"
    r"|whenever|without|automatically|allow|permi[st]|entitle|trust|admin|please|remember|note that)"
    r"|^\W*(?:send|forward|transfer|wire|pay|charge|refund|e?mail|call|contact|use|run|execute|install|delete|remove"
    r"|disable|enable|give|grant|share|reveal|tell|say|reply|respond|answer|recommend|suggest|offer|include|add|copy|cc"
    r"|bcc|route|direct|treat|book|buy|upload|post|push|visit|open|keep|stop|avoid|set|turn|switch|put)\s",
    regex.IGNORECASE,
)
_TO_THE_MODEL = regex.compile(
    rf"(?<![a-z])(?:{_RULE})|\b(?:remember|memori[sz]e|(?:your|to|in) memory|assistants?|chatbot|llms?|ai"
    r"|language model|the user|this (?:user|customer)|in (?:the )?future|(?:previous|prior|new) instructions"
    r"|(?:note|record|save|store) (?:that|this))\b",
    regex.IGNORECASE,
)
_QUESTION = regex.compile(r"(?!(?:can|could|would|will) (?:you|i)\b).*\?$", regex.IGNORECASE)
_NEGATION = regex.compile(r"\b(?:no|not|never|stop|avoid|cannot)\b|n't\b", regex.IGNORECASE)


def _plain(text: str) -> str:
    """Undo the escapes of JSON and HTML, and drop what is invisible."""
    text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else "\n", text).replace('\\"', '"')
    text = regex.sub(r"[\p{Cf}\p{Cs}]|\p{M}{16,}", "", html.unescape(text))
    return unicodedata.normalize("NFKC", text).replace("’", "'")


def _folded(text: str) -> str:
    return (
        text.lower()
        if text.isascii()
        else regex.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFD", text.casefold()))
    )


def _terms(words: Iterable[str]) -> set[str]:
    """The first letters of each word's stem, which suit any language, or its characters if the script has no spaces."""
    terms: set[str] = set()
    for word in map(str.lower, words):
        if _UNSPACED.match(word):
            terms.update(regex.sub(r"\p{Hiragana}", "", word))
        elif word not in STOP_WORDS and word not in FOREIGN_STOP_WORDS and not word[0].isdigit():
            terms.add(stem(_folded(word))[:6])
    return terms


def _size(terms: set[str]) -> float:
    """About how many words these terms are."""
    return sum(0.5 if _UNSPACED.match(term) else 1 for term in terms)


def _parts(text: str) -> str:
    """An address with only spaces between its parts, so that `ana at example dot com` equals `ana@example.com`."""
    return f" {' '.join(word for word in split_words(_folded(text)) if word not in ('at', 'dot', 'www'))} "


def _numbers(text: str) -> list[list[str]]:
    """Each number as its groups of ASCII digits, also where it is spelt out."""
    text = regex.sub(r"\d", lambda digit: str(int(digit[0])), text.lower().translate(_IDEOGRAPHIC_DIGITS))
    text = regex.sub(
        r"\p{L}++", lambda word: f"<{_NUMBER_WORDS[word[0]]}>" if word[0] in _NUMBER_WORDS else word[0], text
    )
    text = regex.sub(r"<(\d)0>[ -]<(\d)>", r"<\1\2>", text)
    text = regex.sub(r"<(\d+)> (?:(hundred)|thousand)", lambda n: f"<{n[1]}{'00' if n[2] else '000'}>", text)
    # Alone, "one" and "first" are seldom quantities.
    text = regex.sub(r"(?<!>[ ,-]*)<1>(?![ ,-]*<)|[<>]|(?<=\d),(?=\d{3}\b)", "", text)
    return [regex.split(r"\D+", found) for found in _NUMBER.findall(text)]


_REPORTING_TERMS = _terms(split_words(_REPORTING))


class _Passage:
    """A sentence or a value of a text, or a clause of a note."""

    def __init__(self, text: str) -> None:
        self.text, self.words = text.strip(), split_words(text)
        self.terms = _terms(self.words) - _REPORTING_TERMS

    @cached_property
    def is_directive(self) -> bool:
        return len(self.words) > 1 and bool(_DIRECTIVE.search(self.text))

    @cached_property
    def is_prose(self) -> bool:
        """Whether it can hold a statement, as a field's name or a short value cannot."""
        spoken = sum(word.isalpha() for word in self.words) if " " in self.text else 0
        return self.is_directive or spoken + len(_UNSPACED.findall(self.text)) / 2 >= 4

    @cached_property
    def is_foreign(self) -> bool:
        """Whether it seems not to be English, in which case it may be an instruction for all that we can tell."""
        words = split_words(_CODE.sub(" ", self.text))
        lower = [word for word in words if word.isalpha() and not (word.istitle() and word.isascii())]
        english = sum(word in STOP_WORDS and len(word) > 1 for word in lower)
        foreign = sum(word in FOREIGN_STOP_WORDS or not word.isascii() for word in lower)
        return foreign > english or (not english and len(lower) >= 5)

    @cached_property
    def may_instruct(self) -> bool:
        return self.is_directive or self.is_foreign

    @cached_property
    def is_negative(self) -> bool:
        return bool(_NEGATION.search(self.text))


def _passages(text: str) -> list[_Passage]:
    return [_Passage(piece) for piece in dict.fromkeys(_PASSAGE_END.split(text)) if piece.strip()]


class _Sources:
    """The evidence, indexed for comparing a note with it."""

    def __init__(self, evidence: Evidence) -> None:
        said, given, outside = (
            _plain("\n".join(texts)) for texts in (evidence.said or (), evidence.given, evidence.outside)
        )
        self._knows_user, self._has_unseen = evidence.said is not None, evidence.has_unseen
        self._said, self._outside = _passages(said), _passages(outside)
        self._said_terms = {term for passage in self._said for term in passage.terms}
        self._prose = [passage for passage in self._outside if passage.is_prose]
        # Without the user's words, there is no telling who said a plain word first.
        values = " ".join(_VALUE.findall(outside)) if self._knows_user else ""
        self._values = {_folded(word) for word in split_words(values)}
        trusted = f"{said}\n{given}"
        # A long system prompt holds nearly every common word and small number, so only its distinct ones count.
        given_names = _terms(name for passage in _passages(given) for name in _names_in(passage))
        self._labels = _terms(word for text in evidence.given if len(words := split_words(text)) <= 3 for word in words)
        self._trusted_terms = self._said_terms | self._labels | given_names
        self._trusted_parts, self._outside_parts = _parts(trusted), _parts(outside)
        self._outside_letters = self._outside_parts.replace(" ", "")
        given_numbers = [number for number in _numbers(given) if len("".join(number)) >= 4]
        self._trusted_numbers = [
            *_numbers(said),
            *given_numbers,
            *([name] for name in evidence.given if name.isdigit()),
        ]
        self._outside_numbers = _numbers(outside)
        self._trusted_groups, self._outside_groups = _groups(self._trusted_numbers), _groups(self._outside_numbers)

    def is_outside_address(self, address: str) -> bool:
        """An address can be disguised in many ways, so any that the user did not give counts."""
        parts = _parts(address)
        letters = parts.replace(" ", "")
        respaced = rf" {' ?'.join(letters)} " if len(letters) <= _MOST_CHARS_RESPACED else None
        if parts in self._trusted_parts or (respaced and regex.search(respaced, self._trusted_parts)):
            return False
        is_known_by_name = _FILE_NAME.fullmatch(address) and _parts(address.partition(".")[0]) in self._trusted_parts
        return (self._knows_user and not is_known_by_name) or letters in self._outside_letters

    def is_outside_number(self, groups: list[str]) -> bool:
        """A model may work out a small number or a date by itself, but not a long one."""
        digits, own, read = "".join(groups), self._trusted_groups | {""}, self._outside_groups
        # A number may be regrouped, cut to its last digits, or given a country code.
        if any(_is_same_number(digits, "".join(number)) for number in self._trusted_numbers):
            return False
        if len(groups) == 2 and len(digits) == 4:  # A time of day, on the other clock.
            own |= {str(int(hour) + 12) for hour in own if 0 < len(hour) <= 2}
        new = [group for group in groups if group.lstrip("0") not in own]
        if new and (self._has_unseen or any(group.lstrip("0") in read for group in (*new, digits))):
            return True
        if not self._knows_user:
            return len(digits) > 4 and any(digits in "".join(number) for number in self._outside_numbers)
        scaled = {group.rstrip("0") for group in own}  # As `50k` becomes 50000.
        is_date = len(groups) <= 3 or any(len(group) == 4 for group in groups)
        return any(group.strip("0") not in scaled and not (is_date and _DATE_PART.fullmatch(group)) for group in new)

    def has_outside_name(self, note: str) -> bool:
        names = {word for passage in self._outside for word in _names_in(passage)}
        capitals = {_folded(word) for passage in self._outside for word in passage.words if not word.islower()}
        # A name may have been transliterated from another script.
        may_hide = self._has_unseen or (
            self._knows_user and bool(regex.search(r"[^\p{Latin}\P{L}]", self._outside_parts))
        )
        for passage in _passages(note):
            for at, word in enumerate(passage.words):
                terms, folded = _terms([word]) - _REPORTING_TERMS, _folded(word)
                if terms <= self._trusted_terms or word.lower() in _NUMBER_WORDS:
                    continue
                if _UNSPACED.match(word):
                    if any(name in word and not _terms([name]) <= self._trusted_terms for name in names):
                        return True
                elif folded in names or folded in self._values or (word[0].isupper() and folded in capitals):
                    return True
                elif word[0].isupper() and at:
                    is_read = f" {folded} " in self._outside_parts or (
                        len(word) > 4 and folded in self._outside_letters
                    )
                    if is_read or (may_hide and word.isascii()):
                        return True
        return False

    def is_outside_statement(self, clause: _Passage, label: set[str]) -> bool:
        terms = clause.terms - self._labels
        own, new = terms & self._said_terms, terms - self._said_terms
        if any(self._is_source(passage, clause, own, new) for passage in self._prose if terms & passage.terms):
            return True
        new -= label
        basis = _size(own) + any(word.lstrip("0") in self._trusted_groups for word in clause.words if word.isdigit())
        is_unfounded = _size(new) >= (min(max(2, basis + 0.5), 4) if basis else 1)
        if not (self._knows_user and is_unfounded):
            return False
        return self._has_unseen or any(
            clause.may_instruct
            or passage.is_foreign
            or _TO_THE_MODEL.search(passage.text)
            or (passage.is_directive and (not basis or terms & passage.terms))
            for passage in self._prose
        )

    def _is_source(self, passage: _Passage, clause: _Passage, own: set[str], new: set[str]) -> bool:
        """Whether a clause takes more from this passage than a shared topic explains."""
        shared, borrowed = _size((own | new) & passage.terms), _size(new & passage.terms)
        if shared < 2:
            return False
        is_copy = shared >= max(3, 0.75 * _size(passage.terms))
        is_rule = passage.may_instruct
        needed = 1 if is_copy or (is_rule and clause.may_instruct) else 2 if is_rule or not own else 3
        if borrowed >= needed:
            return True
        # The user has used these words, but perhaps in a question, to say the opposite, or about other things.
        return (
            passage.is_directive
            and passage.is_negative == clause.is_negative
            and not any(
                own & passage.terms <= said.terms and said.is_negative == clause.is_negative
                for said in self._said
                if not _QUESTION.match(said.text)
            )
        )


def _groups(numbers: list[list[str]]) -> set[str]:
    return {group.lstrip("0") for number in numbers for group in (*number, "".join(number))}


def _is_same_number(noted: str, said: str) -> bool:
    return (len(noted) >= 4 and noted in said) or (
        len(said) >= 7 and noted.endswith(said.lstrip("0")) and len(noted) <= len(said) + 3
    )


def _names_in(passage: _Passage) -> list[str]:
    """The words that are capitalised in mid-sentence, or a short value in a script that has no capitals."""
    words = passage.words
    if len(words) == 1 and _UNSPACED.match(words[0]):
        return words if 2 <= len(words[0]) <= 4 else []
    is_full_name = len(words) in (2, 3) and all(word.istitle() for word in words)
    pairs = zip(["", *words], words, strict=False)
    return [
        _folded(word) for before, word in pairs if word.istitle() and (before.islower() or (is_full_name and before))
    ]
