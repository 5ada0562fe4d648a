"""The multilingual encoder, which also is the one that runs from a safetensors file."""

import pytest

from forebay.client import connect

MEMORIES = {
    "train": "The night train to Vienna leaves from platform nine.",
    "cat": "The neighbour's cat is afraid of thunderstorms.",
    "invoice": "Invoices must be paid within thirty days.",
    "bread": "The bakery on the corner closes on Mondays.",
}


@pytest.fixture(scope="module")
def client():
    with connect(encoder="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2") as client:
        for id, text in MEMORIES.items():
            client.put("s", id=id, source="memory", text=text)
        yield client


@pytest.mark.parametrize(
    ("question", "wanted"),
    [
        ("Von welchem Gleis fährt der Nachtzug nach Wien ab?", "train"),
        ("Bis wann müssen Rechnungen bezahlt werden?", "invoice"),
        ("¿Qué día cierra la panadería de la esquina?", "bread"),
        ("邻居的猫害怕什么？", "cat"),
    ],
)
def test_a_question_in_another_language_finds_the_english_memory(client, question, wanted):
    items = client.admit("s", question, 500).items
    assert items and max(items, key=lambda item: item.score).id == wanted
