"""The names of the model's signals. Fitting keeps each weight to its sign, so that more evidence never counts less."""

from typing import Literal, NamedTuple


class SignalSpec(NamedTuple):
    sign: Literal[-1, 0, 1]
    meaning: str


# Which candidates a request needs, if it needs any.
CANDIDATE_SIGNALS = {
    "words": SignalSpec(1, "BM25, as a share of the best candidate's; a title's and a tool's purpose count extra"),
    "tool_words": SignalSpec(1, "`words` again, for a tool"),
    "purpose_words": SignalSpec(1, "For a tool, the words matched in its name and purpose"),
    "long_note_words": SignalSpec(1, "`words` times `excess_length`, for a note"),
    "outdone": SignalSpec(-1, "For a note, how far `words` falls short, times the request's `coverage`"),
    "any_words": SignalSpec(1, "It shares a word, or a related one, at all; not for a turn"),
    "turn_words": SignalSpec(1, "BM25 with related words, for a turn of a thread"),
    "new_words": SignalSpec(1, "Matched words that the two turns before it lack"),
    "remaining_words": SignalSpec(1, "Matched words that the best candidate lacks"),
    "nearby_words": SignalSpec(1, "Matched words that only its neighbours have"),
    "question_words": SignalSpec(1, "The match of the turn before it, if that asks something"),
    "earlier_words": SignalSpec(1, "The match of the turn two before it"),
    "thread_words": SignalSpec(1, "How much better the best turn of its thread matches"),
    "meaning": SignalSpec(1, "The cosine of its closest passage"),
    "any_meaning": SignalSpec(
        1, "`meaning` up to 0.2, which parts the faintly related from the unrelated; not for a turn"
    ),
    "tool_meaning": SignalSpec(1, "For a tool, the cosine of its name and purpose, averaged with `meaning`"),
    "meaning_before": SignalSpec(1, "How much closer the turn before it is"),
    "meaning_after": SignalSpec(1, "How much closer the turn after it is"),
    "earlier_meaning": SignalSpec(1, "How much closer the turn two before it is"),
    "part": SignalSpec(1, "How much better it serves one part of the request than the whole"),
    "linked": SignalSpec(1, "One of the best candidates mentions its title"),
    "named_producer": SignalSpec(1, "Its producer is the first that the request names; `I` names `user`"),
    "other_producer": SignalSpec(-1, "The request names a producer, and not this one"),
    "date": SignalSpec(1, "It was said in, or soon after, a period that the request names"),
    "tells_time": SignalSpec(1, "The request asks when, and this turn has a word of time"),
    "opens_thread": SignalSpec(0, "It is the first turn of its thread"),
    "turn_length": SignalSpec(0, "The logarithm of a turn's length, up to 40 terms"),
    "excess_length": SignalSpec(-1, "The logarithm of its length beyond 40 terms; not for a tool"),
    "is_turn": SignalSpec(0, "It has a neighbour in a thread"),
    "is_note": SignalSpec(0, "It is no turn, tool or titled document"),
    "is_tool": SignalSpec(0, "It is a `capability`, or reads as a tool's definition"),
    "named_title": SignalSpec(1, "The request mentions its title"),
    "only_linked": SignalSpec(1, "`linked`, times how far `words` falls short"),
    "far_linked": SignalSpec(1, "The same for a document that is two or three mentions away"),
    "typical": SignalSpec(-1, "For a turn, its cosine with the mean of the shortlist: small talk resembles everything"),
    "is_personal": SignalSpec(0, "It is a short memory about a person"),
    "personal_request": SignalSpec(1, "It is one, and the request is in the first person, an errand or a follow-up"),
    "personal_words": SignalSpec(-1, "`words` again, for such a memory, which is often needed without being named"),
    "personal_meaning": SignalSpec(-1, "`meaning` again, for the same reason"),
    "context_words": SignalSpec(1, "BM25 of the earlier turns' words, times how vague the request is"),
    "context_meaning": SignalSpec(
        1, "Its cosine with the earlier turns, times how poorly the request is matched; not for a turn"
    ),
    "referred_meaning": SignalSpec(1, "The same cosine, if the request points back, as in `it` or `what about`"),
    "personal_context": SignalSpec(1, "The same cosine for a personal memory, times how vague the request is"),
    "long_context": SignalSpec(1, "`context_words` times `excess_length`: BM25 undervalues a long passage"),
}
# These turn the sum of the signals above into log-odds.
CALIBRATION_SIGNALS = {
    "base": SignalSpec(0, "Always 1"),
    "competition": SignalSpec(-1, "The log-sum-exp of the shortlist's sums. Tools and other candidates compete less"),
    "breadth": SignalSpec(1, "The logarithm of the number of the request's parts"),
}
# Whether a request needs anything from the space.
REQUEST_SIGNALS = {
    "base": SignalSpec(0, "Always 1"),
    "space_size": SignalSpec(-1, "The logarithm of the visible count, up to 2,000: chance matches grow with it"),
    "best_meaning": SignalSpec(1, "The highest cosine"),
    "best_part_meaning": SignalSpec(1, "The highest cosine with any part of the request"),
    "coverage": SignalSpec(1, "The largest share of the request's words in one candidate"),
    "any_words": SignalSpec(1, "Some candidate shares a word, or a related one, at all"),
    "part_coverage": SignalSpec(1, "The same for any part of the request"),
    "nearby_coverage": SignalSpec(1, "The same for a candidate with its neighbours"),
    "best_words": SignalSpec(1, "The logarithm of the highest BM25"),
    "tools_lead": SignalSpec(0, "The share of the best candidates that are tools"),
    "turns_lead": SignalSpec(0, "The share of them that are turns"),
    "shared_meaning": SignalSpec(
        1, "The best cosine that one candidate has with both the request and the earlier turns"
    ),
    "follows_up": SignalSpec(1, "How vague it is, if it points back to earlier turns"),
    "personal_lead": SignalSpec(
        1, "The share of the best that are personal, under the condition of `personal_request`"
    ),
    "about_self": SignalSpec(1, "It asks what is known about the user, and there are personal memories"),
    "names_producer": SignalSpec(1, "A producer's name, as a share of the request"),
    "first_person": SignalSpec(1, "It says `I`, `my`, `we` or `our`"),
    "refers_back": SignalSpec(1, "It points to the past, as in `did we` or `remind me`"),
    "errand": SignalSpec(1, "It says to book, choose, send, fix or the like, which depends on circumstances"),
    "composes": SignalSpec(-1, "It says to write, translate, repeat, solve or the like"),
    "brings_material": SignalSpec(-1, "It brings its own text or figures, or dictates the reply's form"),
}
# The first release had none of these. Its other weights were fitted without them, so they do not suit its policies.
ADDED_SIGNALS = frozenset(
    {
        "named_title", "only_linked", "far_linked", "typical", "is_personal", "personal_words", "personal_meaning",
        "context_words", "context_meaning", "referred_meaning", "personal_context", "long_context", "shared_meaning",
        "personal_request", "follows_up", "personal_lead", "about_self",
    }
)  # fmt: skip
