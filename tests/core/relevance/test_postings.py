"""Rows that are filed in bulk get the terms that `count_terms` gives each of them alone."""

from hypothesis import example, given, settings
from hypothesis import strategies as st

from forebay.core.relevance.postings import COUNT_BITS, MAX_COUNT, Draft, Postings
from forebay.core.relevance.terms import MAX_TERMS, count_terms

PIECES = [
    "the",
    " ",
    "getUserByID",
    "it’s",
    "=",
    "\u0338",
    "\u0301" * 16,
    "数据库",
    "ﬁ",
    "Việt",
    "كتاب",
    "\u00a0",
    "_",
    "x" * 50,
]
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=5), max_size=30).map("".join)


def held(postings, terms):
    found, sizes = postings.gather(terms)
    owners = (term for term, size in zip(terms, sizes, strict=True) for _ in range(size))
    return {(term, each >> COUNT_BITS): each & MAX_COUNT for term, each in zip(owners, found.tolist(), strict=True)}


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(TEXTS, min_size=1, max_size=5))
@example(["river " * 20, " ".join(f"w{number}" for number in range(MAX_TERMS + 5)), "\ufdfa" * 3000])
def test_each_row_has_its_own_terms_until_it_is_removed(texts):
    postings, counts = Postings(), list(map(count_terms, texts))
    assert [postings.draft().add_text(slot, text) for slot, text in enumerate(texts)] == [c.total() for c in counts]
    expected = {(term, slot): min(n, MAX_COUNT) for slot, each in enumerate(counts) for term, n in each.items()}
    terms = list(postings.terms)
    assert held(postings, terms) == expected

    (first := Draft()).add_text(0, texts[0])
    postings.remove(first)
    assert held(postings, terms) == {key: n for key, n in expected.items() if key[1]}
    assert set(postings.terms) == {term for term, slot in expected if slot}
