from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub
import pytest

from forebay.core.relevance.passages import MAX_PASSAGES
from forebay.schemas.candidate import Candidate
from forebay.schemas.errors import SetupError
from forebay.schemas.ledger import Embedding
from forebay.streams import encoder as encoders
from forebay.streams.encoder import Encoder, load_encoder, supplied_embedding


def count(embedding: Embedding) -> int:
    return len(embedding.data) // embedding.size


def test_none_is_no_encoder() -> None:
    assert load_encoder("none") is None


def test_a_cached_model_loads_without_the_hub(encoder: Encoder, monkeypatch: pytest.MonkeyPatch) -> None:
    assert load_encoder(encoder.name) is encoder
    monkeypatch.setattr(encoders, "_loaded", {})
    monkeypatch.delattr(huggingface_hub.file_download, "hf_hub_download")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", None, raising=False)
    again = load_encoder(encoder.name)
    assert again is not None
    assert again.embed_query("a harbour") == encoder.embed_query("a harbour")


def test_a_folder_is_an_encoder_under_its_own_name(encoder: Encoder, tmp_path: Path) -> None:
    for name, cached in {"model.onnx": "onnx/model_quantized.onnx", "tokenizer.json": "tokenizer.json"}.items():
        (tmp_path / name).symlink_to(str(huggingface_hub.try_to_load_from_cache(encoder.name, cached)))
    local = load_encoder(str(tmp_path))
    assert local is not None
    assert local.embed_query("a harbour").encoder == str(tmp_path)
    assert local.embed_query("a harbour").data == encoder.embed_query("a harbour").data


def test_a_folder_without_a_model_says_what_to_do(tmp_path: Path) -> None:
    with pytest.raises(SetupError, match=r"model\.onnx does not exist.*FOREBAY_ENCODER"):
        load_encoder(str(tmp_path))
    (tmp_path / "model.onnx").write_text("not a model")
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(SetupError, match="cannot load the encoder"):
        load_encoder(str(tmp_path))


def test_threads_get_the_same_vectors(encoder: Encoder) -> None:
    texts = [f"Parcel {number} went to the harbour." for number in range(24)]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(encoder.embed_query, texts)) == list(map(encoder.embed_query, texts))
        assert list(threads.map(encoder.embed_query, texts, [2] * 24)) == list(map(encoder.embed_query, texts))
    long = Candidate(id="c", source="file", text=" ".join(texts * 3))
    assert encoder.embed_candidate(long, threads=2) == encoder.embed_candidate(long)


@pytest.mark.parametrize(
    ("text", "vectors"),
    [("A note.", 1), ("A long note. " * 80, 2), ("word " * 400_000, MAX_PASSAGES), ("", 0), ("食堂周五供应饺子。", 0)],
    ids=["short", "long", "huge", "empty", "unknown script"],
)
def test_a_candidate_has_a_vector_a_passage(encoder: Encoder, text: str, vectors: int) -> None:
    assert count(encoder.embed_candidate(Candidate(id="c", source="file", text=text))) == vectors


@pytest.mark.parametrize(
    ("query", "vectors"),
    [
        ("Why does kubectl hang on eu-west-1?", 1),
        ("Find a flight to Oslo, then book a hotel there.", 3),
        ("¿Cuántos puntos dejaron escapar los defensores durante la temporada?", 0),
    ],
)
def test_a_query_has_a_vector_and_one_a_part(encoder: Encoder, query: str, vectors: int) -> None:
    assert count(encoder.embed_query(query)) == vectors


def test_a_supplied_vector_keeps_only_its_direction() -> None:
    assert supplied_embedding([3e-200, -4e-200], "m") == supplied_embedding([3e200, -4e200], "m")
    assert supplied_embedding([0, 0], "m").data == bytes(2)
