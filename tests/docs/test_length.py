"""The manual stays short enough to read. Detail belongs in docs/reference/, which has no limit."""

from support.pages import MANUAL, PAGES, read

MOST_WORDS = 14_000


def test_the_manual_is_within_its_word_limit():
    # Counted as `wc -w` counts, so code and the bars of tables are included.
    words = {page.name: len(read(page).split()) for page in MANUAL}
    assert sum(words.values()) <= MOST_WORDS, words


def test_no_page_needs_a_folder_outside_the_checkout():
    assert [page.name for page in PAGES if "../shared" in read(page)] == []
