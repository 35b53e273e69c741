"""A loopback application with its own JSON, the example shop, and system files for them."""

import json
import runpy
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from evalsure.core import secrets
from support.server import Raw

SHOP = Path(__file__).parents[2] / "examples/shop"


@pytest.fixture(autouse=True)
def own_secrets(monkeypatch):
    """What one test hides, such as a port, must not be hidden from the next."""
    monkeypatch.setattr(secrets, "_known", secrets._Known())


@dataclass(frozen=True)
class Heard:
    method: str
    target: str  # the path and query, as sent
    headers: dict  # with lower-case names
    data: bytes

    @property
    def body(self):
        return json.loads(self.data)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        with suppress(OSError):
            super().handle()

    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.heard.append(heard := Heard(self.command, self.path, headers, data))
        raw = self.server.reply(heard)
        raw = raw if isinstance(raw, Raw) else Raw(raw)
        sent = raw.body if isinstance(raw.body, bytes) else json.dumps(raw.body).encode()
        self.send_response(raw.status)
        for name, value in {"Content-Length": len(sent), **raw.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(sent)

    do_GET = do_PUT = do_POST


@contextmanager
def running(server, scheme="http"):
    server.url = f"{scheme}://127.0.0.1:{server.server_port}/chat"
    with server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def application(reply=lambda heard: {"answer": "ok"}, tls=None):
    """`reply` is JSON, a `Raw`, or a function from a `Heard` to either. See `heard` afterwards."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.reply, server.heard = reply if callable(reply) else lambda heard: reply, []
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    return running(server, "https" if tls else "http")


def shop(model, faults=()):
    """The example application, with a function of messages and tools as its model."""
    app = runpy.run_path(SHOP / "app.py")
    return running(app["server_for"](app["Shop"](model, faults)))


def system_file(folder, name="app", **keys):
    path = folder / f"{name}.yaml"
    path.write_text(json.dumps({"name": name, **keys}, indent=1), encoding="utf-8")
    return path


def http_file(folder, url, *, beside=None, **http):
    usual = {"url": url, "body": {"message": "{{ input }}"}, "reply": {"text": "answer"}}
    return system_file(folder, http=usual | http, **beside or {})


def items_file(folder, *rows):
    path = folder / "items.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path
