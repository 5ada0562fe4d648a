"""When a fact changes and then changes back, the bundle must show its newest date."""

from forebay.client import connect

moves = [("2026-03-01", "Oslo"), ("2026-05-09", "Lima"), ("2026-08-20", "Oslo")]
with connect() as client:
    for number, (day, city) in enumerate(moves):
        client.put("acme", id=f"m{number}", source="memory", text=f"Ana lives in {city}.", time=day)
    bundle = client.admit("acme", "Where does Ana live?", budget=500)

dropped = [(each.id, str(each.reason)) for each in bundle.dropped]
assert "2026-08-20" in bundle.text, f"{bundle.text!r}; dropped {dropped}"
