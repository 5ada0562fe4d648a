import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from forebay.cli.main import main
from forebay.evaluation.scene import FrozenStore
from forebay.evaluation.study import load_study
from forebay.streams.settings import load_settings


@pytest.fixture
def files(tmp_path):
    """Writes a store and its tasks. A store's line is a put in the space `s` unless it says otherwise."""

    def write(events, tasks):
        defaults = {"type": "put", "source": "memory", "time": "2026-03-01T00:00:00Z"}
        lines = [{"space": "s"} | (event if "type" in event else defaults | event) for event in events]
        for name, rows in (("store", lines), ("tasks", tasks)):
            (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path

    return write


@pytest.fixture
def scene(files):
    """Opens the scene of one task, matched by words alone."""

    def open_scene(events, **task):
        *steps, last = load_study(files(events, [{"id": "t"} | task])).steps
        store = FrozenStore(load_settings(encoder="none"))
        for event in steps:
            store.apply(event)
        return store.scene(last, [])

    return open_scene


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run_command(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["forebay", "eval", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        out, err = capsys.readouterr()
        result = SimpleNamespace(status=exit.value.code, out=out, err=err)
        if result.status == 0:
            result.report = json.loads((tmp_path / "forebay-eval/report.json").read_bytes())
            result.page = (tmp_path / "forebay-eval/report.html").read_text("utf-8")
        return result

    return run_command


@pytest.fixture
def endpoint():
    """A chat completions server on loopback. `answer` gives a reply's text, or a status and a body."""
    mock = SimpleNamespace(calls=[], answer=lambda body: "")

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            mock.calls.append(SimpleNamespace(path=self.path, key=self.headers["Authorization"], body=body))
            answer = mock.answer(body)
            status, data = (200, {"choices": [{"message": {"content": answer}}]}) if type(answer) is str else answer
            self.send_response(status)
            self.send_header("Retry-After", "0")
            self.end_headers()
            self.wfile.write(json.dumps(data).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        mock.url = f"http://127.0.0.1:{server.server_port}/v1"
        yield mock
        server.shutdown()
