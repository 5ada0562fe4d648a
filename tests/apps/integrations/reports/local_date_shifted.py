"""A memory stamped with a zone must be labelled with its own day, or say that the label is UTC."""

from forebay.client import connect

with connect() as client:
    client.put("acme", id="m", source="memory", text="The dentist visit is tomorrow.", time="2026-03-01T19:30:00-08:00")
    text = client.admit("acme", "When is the dentist visit?", budget=500).text

assert "dentist" in text
assert "2026-03-01" in text or "UTC" in text or "03:30" in text, repr(text)
