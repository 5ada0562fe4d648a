"""The two things that the core is handed: exact token counts, and whether a text holds a credential."""

import json
from random import Random
from string import punctuation

import pytest
import tiktoken
from huggingface_hub import hf_hub_download

from forebay.schemas.errors import Refused, SetupError
from forebay.streams.counters import Counters
from forebay.streams.secrets import has_secret
from support.core import World, toolkit


@pytest.mark.parametrize(("name", "spelt"), [("o200k_base", "<|endoftext|>"), ("gpt2", "<|endoftext|>")])
def test_text_that_spells_a_special_token_is_counted_as_text(name, spelt):
    assert toolkit().counters.get(name).count(spelt) == 7


@pytest.mark.parametrize("name", ["o200k_base", "cl100k_base"])
def test_a_long_text_that_is_counted_by_its_lines_has_the_count_of_the_whole(name):
    rng, counter, whole = Random(0), toolkit().counters.get(name), tiktoken.get_encoding(name)
    edges = ["", " ", "  ", "\n", "\r", "\t", ".", "/", "[", "]", "'s", "'", "A", "a", "7", "é", "\u0301", "語", "🙂"]
    for _ in range(200):
        lines = ("".join([*rng.choices(edges, k=2), "the weir " * 12, *rng.choices(edges, k=3)]) for _ in range(30))
        text = "\n".join(lines)
        assert counter.count(text) == counter.count(text) == len(whole.encode_ordinary(text))


@pytest.mark.parametrize("name", ["o200k_base", "cl100k_base", "gpt2"])
def test_paragraphs_with_known_counts_have_the_count_of_the_whole(name):
    rng, counter = Random(1), toolkit().counters.get(name)
    edges = ["", "'s", "'L", "1234", *" \n\r\x85\u3000Aaé\u0301語🙂。」”…½²", *punctuation]
    for _ in range(3000):
        texts = [
            "".join([*rng.choices(edges, k=rng.randrange(2)), rng.choice(["weir", "US", "7", ""])])
            + "".join(rng.choices(edges, k=rng.randrange(4)))
            for _ in range(rng.randrange(1, 4))
        ]
        breaks = [*rng.choices(["\n", "\n\n"], k=len(texts) - 1), ""]
        paragraphs = [(text, counter.count(text), gap) for text, gap in zip(texts, breaks, strict=True)]
        whole = "".join(text + gap for text, _, gap in paragraphs)
        assert counter.count_joined(paragraphs) == counter.count(whole), whole


def test_no_end_token_is_added():
    assert [toolkit().counters.get("t5").count(text) for text in ("", "word " * 2000 + "word")] == [0, 2001]


def test_a_files_truncation_padding_and_dropout_do_not_change_a_count(tmp_path):
    with open(hf_hub_download("openai-community/gpt2", "tokenizer.json"), "rb") as file:
        config = json.load(file)
    config["truncation"] = {"max_length": 8, "stride": 0, "strategy": "LongestFirst", "direction": "Right"}
    padding = {"direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "!", "pad_to_multiple_of": None}
    config["padding"] = {"strategy": {"Fixed": 8}, **padding}
    config["model"]["dropout"] = 0.9
    (tmp_path / "tokenizer.json").write_text(json.dumps(config))
    counter = Counters("mine", [f"mine={tmp_path}"]).get()
    assert [counter.count(" word" * count) for count in (1, 2000)] == [1, 2000]


def test_only_a_configured_tokenizer_is_loaded_and_a_broken_one_is_named(tmp_path):
    with pytest.raises(Refused, match="is not configured"):
        Counters("o200k_base", []).get("openai-community/gpt2")
    with pytest.raises(SetupError, match="cannot load the tokenizer 'empty'"):
        Counters("o200k_base", [f"empty={tmp_path}"]).check()


def test_a_text_that_the_tokenizer_gives_up_on_is_left_out():
    world = World()
    world.put("a", "heron" + " " * 1_100_000 + "x", score=1)
    assert world.ask("heron", 500).items == ()


@pytest.mark.parametrize(
    "text",
    [
        "postgres://app:s3cr3tpw@db/events",
        "DB_PASSWORD=hunter2hunter2",
        "PASSWORD=correcthorse",
        "password:   hunter2hunter2",
        "the password is 'tr0ub4dor&3'",
        "ghp_" + "a1B2" * 9,
        "sk-" + "a1B2" * 12,
        "-----BEGIN RSA " + "PRIVATE KEY-----",
        "Authorization: Basic YWxhZGRpbjpvcGVuc2VzYW1l",
        "Authorization: Bearer " + "a1B2" * 8,
    ],
)
def test_a_credential_is_found_anywhere_in_a_long_line(text):
    assert all(has_secret("x " * before + text + " y" * 600) for before in (0, 395, 495, 3000))


@pytest.mark.parametrize(
    "text",
    [
        "The password is rotated monthly.",
        "The access token is base64url encoded.",
        "The token is sha256-hashed before storage.",
        "CI reads token: GITHUB_TOKEN_2",
        "The api key is S3_ACCESS_KEY, from the vault.",
        "password = os.environ['DB_PASSWORD']",
        "API_KEY=${API_KEY}",
        'Set secret_name = "billing" in the chart.',
        "Use Bearer authentication/authorization headers.",
        "max_token=4096tokens",
        "Fixed in 9fceb02d0ae598e95dc970b74767f19372d61af8 on 203.0.113.9.",
        "Request 550e8400-e29b-41d4-a716-446655440000 failed.",
    ],
)
def test_talk_about_credentials_is_not_one(text):
    assert not has_secret(text)
