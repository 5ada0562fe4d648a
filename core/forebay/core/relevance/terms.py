"""Splits text of any script into the terms that the index matches."""

import threading
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain

import regex
import Stemmer

from forebay.core.relevance.lexicon import load_lexicon

MAX_TERMS = 30_000
_MAX_WORD_CHARS = 40
_PREFIX_CHARS = 5
_MAX_RUN_CHARS = 20_000
_WORDS_CACHED = 50_000
# A long word is rare, and may have a term for each of its characters.
_MAX_CACHED_CHARS = 14

STOP_WORDS = frozenset(
    regex.findall(
        r"\w+",
        """a about after again all also am an and any are as at be because been before being both but by can could d did
        didn do does doesn doing don during each for from had has have having he her here hers herself him himself his
        how i if in into is isn it its itself just ll m me more most my myself no nor not of off on once only or other
        our ours out over own please re s same she should so some such t than that the their theirs them themselves then
        there these they this those through to too until up us ve very was wasn we were what when where which while who
        whom whose why will with would you your yours yourself""",
    )
)
# The commonest words of some other languages, less any that mean something in English.
FOREIGN_STOP_WORDS = frozenset(
    regex.findall(
        r"\w+",
        """der das dem den ein eine einen einem und ist sind nicht von zu zum zur im für über auf bei wie wer wo wann
        ich wir sie es sich el la las lo una un del al en que qué por para se su sus como cómo cuál cuándo dónde está y
        le les du et est une dans qui sur avec je nous vous il elle au aux ce da dos em um uma não di che della het een
        de и в во на не что с со по к у о из за от для это как я мы он она они а но ли же في من على إلى عن ما هل
        है हैं था का के की को में से ने पर और""",
    )
)
# Irregular forms that a suffix stemmer cannot bring together: a question says "buy" where its answer says "bought".
_IRREGULAR = dict(
    pair.split(":")
    for pair in regex.findall(
        r"\S+",
        """ate:eat became:become began:begin bought:buy broke:break broken:break brought:bring built:build came:come
        caught:catch children:child chose:choose chosen:choose drank:drink drew:draw driven:drive drove:drive eaten:eat
        fed:feed fell:fall felt:feel flew:fly forgot:forget found:find gave:give given:give gone:go got:get grew:grow
        heard:hear held:hold kept:keep knew:know known:know led:lead lost:lose made:make meant:mean men:man met:meet
        paid:pay ran:run rode:ride said:say sang:sing saw:see seen:see sent:send shot:shoot slept:sleep sold:sell
        spent:spend spoke:speak swam:swim taken:take taught:teach thought:think threw:throw told:tell took:take went:go
        women:woman won:win wore:wear written:write wrote:write""",
    )
)

_IDEOGRAPHS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}ー"
_UNSPACED = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_WORD = regex.compile(rf"(?V1)[{_IDEOGRAPHS}]+|[{_UNSPACED}]+|[\p{{L}}\p{{M}}\p{{N}}--[{_IDEOGRAPHS}{_UNSPACED}]]+")
_ASCII_SEPARATORS = bytes(code if code > 127 or chr(code).isalnum() else 32 for code in range(256))
_CAMEL_HUMP = regex.compile(r"(?<=\p{Ll})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}{2})")
_OPTIONAL_MARK = regex.compile(r"[\u0300-\u036f\u0591-\u05c7\u0610-\u061a\u0640\u064b-\u065f]")
# Normalising takes quadratic time in a run of combining marks.
_PILE_SIZE = 16
_PILE_OF_MARKS = regex.compile(rf"[\p{{M}}\uff9e\uff9f]{{{_PILE_SIZE},}}")
_SCRIPT = regex.compile(
    rf"(?P<ideographs>[{_IDEOGRAPHS}])|(?P<unspaced>[{_UNSPACED}])|(?P<prefixing>[\p{{Arabic}}\p{{Hebrew}}])"
)
_GRAMMAR_CHARACTER = regex.compile(r"[\p{Hiragana}\p{Katakana}ー的了是在和吗嗎呢什么麼哪]")
_stemmers = threading.local()


def split_words(text: str) -> list[str]:
    """The words as written. In a script without spaces, a word is a whole run."""
    if text.isascii():
        return text.encode().translate(_ASCII_SEPARATORS).decode().split()
    return _WORD.findall(_normalised(text))


def split_stretches(text: str) -> list[bytes] | None:
    """Split at ASCII's separators only, which is quick. None for a text so long that it needs `count_terms`."""
    # A character gives at most two terms.
    if len(text) > MAX_TERMS // 2 or not (text.isascii() or len(text := _normalised(text)) <= MAX_TERMS // 2):
        return None
    return text.encode(errors="replace").translate(_ASCII_SEPARATORS).split()


def terms_in(stretch: bytes) -> Iterable[str]:
    text = stretch.decode()
    return terms_of(text) if text.isascii() else chain.from_iterable(map(terms_of, _WORD.findall(text)))


def _normalised(text: str) -> str:
    may_hold_pile = len(text) - len(text.encode("ascii", "ignore")) >= _PILE_SIZE
    return unicodedata.normalize("NFKC", _PILE_OF_MARKS.sub("", text) if may_hold_pile else text)


def split_identifier(name: str) -> str:
    """`getUser_byID` as `get User by ID`."""
    return " ".join(split_words(_CAMEL_HUMP.sub(" ", name)))


def count_terms(text: str) -> Counter[str]:
    words = split_words(text)
    if len(words) > MAX_TERMS:
        # In a huge log, identifiers must not crowd out the words that somebody may ask about.
        counts = Counter(words)
        kept = sorted(counts, key=str.isalpha, reverse=True)[:MAX_TERMS]
        words = [word for word in kept for _ in range(min(counts[word], 3))]
    terms = Counter(chain.from_iterable(terms_of_each(words)))
    return terms if len(terms) <= MAX_TERMS else Counter(dict(terms.most_common(MAX_TERMS)))


def stem(word: str) -> str:
    if not hasattr(_stemmers, "english"):
        _stemmers.english = Stemmer.Stemmer("english", 0)
    return str(_stemmers.english.stemWord(_IRREGULAR.get(word, word)))


def _terms(word: str) -> tuple[str, ...]:
    script = found.lastgroup if not word.isascii() and (found := _SCRIPT.match(word)) else None
    if script == "ideographs":
        return (*_GRAMMAR_CHARACTER.sub("", word), *_grams(word, 2)) if len(word) > 1 else (word,)
    if script == "unspaced":
        return _grams(word, 3)
    word = word[:_MAX_WORD_CHARS]
    if not (plain := word.casefold()).isascii():
        plain = unicodedata.normalize("NFC", _OPTIONAL_MARK.sub("", unicodedata.normalize("NFD", plain)))
    if not plain or word.lower() in STOP_WORDS or word in FOREIGN_STOP_WORDS:
        return ()
    if script == "prefixing":
        return _grams(plain, 3)
    root = stem(plain)
    if len(plain) < _PREFIX_CHARS and plain != word.casefold():
        # Accents are often left out in typing, but they are all that tells short words apart, as in Vietnamese.
        return root, word.casefold()
    if root in load_lexicon() or not plain[0].isalpha():
        return (root,)
    if len(humps := _CAMEL_HUMP.split(word)) > 1:
        return (root, *chain.from_iterable(terms_of(hump)[:1] for hump in humps))
    # A word's first letters stand in for its stem in the languages that have no stemmer here.
    return (root, f"{plain[:_PREFIX_CHARS]}-") if len(plain) >= _PREFIX_CHARS else (root,)


def _grams(word: str, size: int) -> tuple[str, ...]:
    return tuple(word[start : start + size] for start in range(max(1, len(word) - size + 1)))


_cached_terms = lru_cache(_WORDS_CACHED)(_terms)


def terms_of(word: str) -> tuple[str, ...]:
    """Return a word's terms: none for a stop word, and several where one stem cannot be known."""
    return _cached_terms(word) if len(word) <= _MAX_CACHED_CHARS else _terms(word[:_MAX_RUN_CHARS])


def terms_of_each(words: list[str]) -> Iterator[tuple[str, ...]]:
    """Do as `terms_of` for each word. With no long word among them, the cache is read without a Python call each."""
    return map(_cached_terms if max(map(len, words), default=0) <= _MAX_CACHED_CHARS else terms_of, words)
