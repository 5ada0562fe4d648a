"""`forebay sync`, and erasing a document by its name."""

import io
import json
from contextlib import nullcontext

import pytest
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from forebay.client import connect
from support.commands import forebay
from support.gateway import serving

LEAVE = "# Leave\n\nStaff get 25 days of leave.\n"
TRAVEL = "# Travel\n\nBook trains through the portal.\n"
PAY = "# Pay\n\nSalaries are paid on the 28th.\n"


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "handbook").mkdir()
    return path


class Space:
    def __init__(self, client, name, folder, url):
        self.client, self.name, self.folder, self.url = client, name, folder, url

    def run(self, *arguments):
        return forebay(*arguments, "--space", self.name, "--url", self.url)

    def sync(self, *options, status=0, folder=None):
        result = self.run("sync", folder or self.folder, "--json", *options)
        assert result.status == status, result.err
        return {line.pop("document"): line.pop("error") or tuple(line.values()) for line in result.json}

    def passages(self, **scope):
        """What a request can be given."""
        listed = self.client.candidates(self.name, limit=1000).items
        found = [each.candidate for each in listed if each.state == "current" and each.candidate.kind != "audit"]
        request = {"id": "r", "space": self.name, "query": "?", "budget": 2000, "scope": scope}
        bundles = [self.client.ask(request | {"pin": [each.id]}) for each in found]
        return sorted(bundle.text.partition("\n")[2] + "\n" for bundle in bundles if bundle.items)


@pytest.fixture
def local(folder, monkeypatch):
    with connect(encoder="none") as client:
        for command in ("sync", "erase"):
            monkeypatch.setattr(f"forebay.cli.{command}.live_client", lambda _: nullcontext(client))
        yield Space(client, "acme", folder, "http://127.0.0.1:1")  # The address is never reached.


@pytest.fixture(params=["in-process", "gateway", "live"])
def synced(request, folder, space, monkeypatch):
    if request.param == "in-process":
        yield request.getfixturevalue("local")
    elif request.param == "live":
        yield Space(request.getfixturevalue("live_client"), space, folder, request.getfixturevalue("live_address"))
    else:
        monkeypatch.setenv("FOREBAY_TOKEN", "writer")
        grants = {
            "writer": {"spaces": [space], "role": "agent", "authority": "document"},
            "admin": {"spaces": [space], "role": "operator"},
        }
        with serving(grants=grants) as served, served.client("admin") as client:
            yield Space(client, space, folder, served.url)


def test_edits_deletions_and_reverts_are_followed(synced, folder):
    edited = LEAVE.replace("25", "30")
    for sections, expected in [
        ([LEAVE, TRAVEL], ("added", 2, 0)),
        ([LEAVE, TRAVEL], ("unchanged", 0, 0)),
        ([PAY, edited, TRAVEL], ("changed", 2, 0)),
        ([LEAVE], ("changed", 1, 2)),
        ([LEAVE, TRAVEL], ("changed", 1, 0)),
        (None, ("removed", 0, 2)),
        ([LEAVE, TRAVEL], ("added", 2, 0)),
    ]:
        (folder / "hr.md").write_text("\n".join(sections)) if sections else (folder / "hr.md").unlink()
        assert synced.sync() == {"handbook/hr.md": expected}
        assert synced.passages() == sorted(sections or [])
    bundle = synced.client.admit(synced.name, "How many days of leave do staff get?", 500)
    assert "doc:handbook/hr.md" not in [item.id for item in bundle.items]
    assert "25 days" in bundle.text


def test_erasing_a_document_takes_its_deleted_sections_too_and_no_other(synced, folder):
    (folder / "pay.md").write_text(PAY)
    for text in (LEAVE + TRAVEL, LEAVE):
        (folder / "hr.md").write_text(text)
        synced.sync()
    missed = synced.run("erase", "--document", "hr.md")
    assert (missed.status, "handbook/hr.md" in missed.err) == (1, True)
    assert synced.run("erase", "--document", "handbook/hr.md", "--json").json[0]["count"] == 3
    exported = json.dumps(list(synced.client.export(synced.name)))
    assert ("25 days" in exported, "portal" in exported, "28th" in exported) == (False, False, True)
    assert synced.sync()["handbook/hr.md"] == ("added", 1, 0)
    assert synced.passages() == [LEAVE, PAY]


def test_an_imported_document_is_erased_by_its_name(local):
    for name, text in {"hr.md": LEAVE + TRAVEL, "hr.md.old": PAY}.items():
        local.client.publish_messages("acme", None, text, name=name)
    assert local.run("erase", "--document", "hr.md").status == 0
    assert [each.candidate.text for each in local.client.candidates("acme").items] == [PAY]


def test_nothing_is_sent_without_a_change_and_a_lost_passage_is_sent_again(local, folder):
    (folder / "hr.md").write_text(LEAVE + TRAVEL)
    assert local.sync("--dry-run") == {"handbook/hr.md": ("added", 2, 0)}
    assert local.passages() == []
    local.sync()
    before = list(local.client.export("acme"))
    local.sync()
    assert list(local.client.export("acme")) == before
    local.client.revoke("acme", "doc:handbook/hr.md#travel:1")
    assert local.sync() == {"handbook/hr.md": ("changed", 1, 0)}


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
def test_saving_a_file_another_way_changes_nothing(local, folder, encoding, newline):
    files = {"hr.md": LEAVE + TRAVEL, "café.html": "<html>\n<body>\n<h1>Café</h1>\n<p>Open at\nnine.</p>\n"}
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8")
    local.sync()
    assert "# Café\n\nOpen at\nnine.\n" in local.passages()
    for name, text in files.items():
        (folder / name).write_text(text, encoding, newline=newline)
    assert local.sync() == {f"handbook/{name}": ("unchanged", 0, 0) for name in files}


def test_a_long_text_sends_only_the_passages_that_differ(local, folder):
    paragraphs = [f"Rule {number}. " + "Mind the gap. " * 100 for number in range(12)]
    (folder / "rules.txt").write_text("\n\n".join(paragraphs))
    assert local.sync() == {"handbook/rules.txt": ("added", 12, 0)}
    (folder / "rules.txt").write_text("\n\n".join(["Preface. " + "Read on. " * 150, *paragraphs[:5], *paragraphs[6:]]))
    assert local.sync() == {"handbook/rules.txt": ("changed", 1, 0)}


def test_new_labels_move_the_documents_and_another_folder_is_left_alone(local, folder, tmp_path):
    (other := tmp_path / "handbook-2").mkdir()
    (other / "pay.md").write_text(PAY)
    (folder / "hr.md").write_text(LEAVE)
    local.sync(folder=other)
    local.sync()
    assert local.sync("--scope", "team=hr") == {"handbook/hr.md": ("changed", 1, 0)}
    assert (local.passages(), local.passages(team="hr")) == ([PAY], [LEAVE, PAY])
    assert local.sync("--scope", "team=hr", "--exclude", "hr.*") == {"handbook/hr.md": ("removed", 0, 1)}


def pdf(*pages, password=None):
    writer, font = PdfWriter(), {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    font = DictionaryObject({NameObject(key): NameObject(value) for key, value in font.items()})
    fonts = DictionaryObject({NameObject("/Font"): DictionaryObject({NameObject("/F1"): font})})
    for text in pages:
        page, content = writer.add_blank_page(600, 800), DecodedStreamObject()
        content.set_data(f"BT /F1 12 Tf 50 700 Td ({text}) Tj ET".encode())
        page[NameObject("/Resources")] = fonts
        page.replace_contents(content)
    if password:
        writer.encrypt(password)
    writer.write(file := io.BytesIO())
    return file.getvalue()


def test_html_and_pdf_are_read_by_section_and_page(local, folder):
    page = """<html><head><meta charset="windows-1252"><title>Site</title><style>p {}</style></head><body>
        <nav>Home</nav><script>track()</script><h1>Café</h1><p>Lunch costs £5 &amp; is served at <b>noon</b>.</p>
        <p hidden>Draft</p><h2>Wi-Fi</h2><p>Join guest_net.<img src="data:image/png;base64,AAAA"></p>"""
    (folder / "site").mkdir()
    (folder / "site/index.HTML").write_bytes(page.encode("cp1252"))
    (folder / "fire.pdf").write_bytes(pdf("Leave by the stairs.", "Meet in the yard."))
    assert local.sync() == {"handbook/fire.pdf": ("added", 2, 0), "handbook/site/index.HTML": ("added", 2, 0)}
    assert local.passages() == [
        "# Café\n\nLunch costs £5 & is served at **noon**.\n",
        "## Wi-Fi\n\nJoin guest_net.\n",
        "Leave by the stairs.\n",
        "Meet in the yard.\n",
    ]
    stored = local.client.candidate("acme", "doc:handbook/fire.pdf#page-2:1").candidate
    assert stored.provenance.reference == "handbook/fire.pdf#page=2"


def test_a_bad_file_is_named_keeps_what_was_stored_and_stops_no_other(local, folder, tmp_path):
    (folder / "hr.md").write_text(LEAVE)
    local.sync()
    files = {
        "hr.md": ("é".encode("cp1252"), "not UTF-8"),
        "cut.pdf": (pdf("Text.")[:90], "cannot be read"),
        "scan.pdf": (pdf(""), "OCR"),
        "locked.pdf": (pdf("Text.", password="word"), "password"),
        "zip.txt": (b"PK\x03\x04\x14\0\0", "binary"),
        "deep.html": (b"<div>" * 5000, "nested"),
    }
    for name, data in {**{n: data for n, (data, _) in files.items()}, ".secret.md": b"No.", "a.png": b""}.items():
        (folder / name).write_bytes(data)
    (tmp_path / "outside.md").write_text("No.")
    (folder / "link.md").symlink_to(tmp_path / "outside.md")
    (folder / "pay.md").write_text(PAY)
    results = local.sync(status=1)
    assert results.pop("handbook/pay.md") == ("added", 1, 0)
    assert "outside the folder" in results.pop("handbook/link.md")
    assert [name for name, (_, cause) in files.items() if cause not in results.pop(f"handbook/{name}")] == []
    assert (results, local.passages()) == ({}, [LEAVE, PAY])
    assert local.run("sync", tmp_path / "absent").status == 2
