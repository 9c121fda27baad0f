"""Fixtures for the Event Script tests: an app loader and a local HTTP echo server."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from streamflow import App
from tests.eventscript.apps import write_app


@pytest.fixture
def load_app(tmp_path):
    """Return a function that writes an app to `tmp_path` and loads it."""

    def write_and_load_app(*flows, activities=(), files=None, limits=None, **options):
        write_app(tmp_path, flows, files, options)
        return App.load(tmp_path, activities, **({"limits": limits} if limits else {}))

    return write_and_load_app


class EchoHandler(BaseHTTPRequestHandler):
    """Responds with the request as JSON. The query parameters `status` and `location` set the response's."""

    def handle_request(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        content = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = json.loads(content) if "json" in headers.get("content-type", "") else content
        received = {
            "method": self.command,
            "path": url.path,
            "query": query,
            "headers": headers,
            "body": body,
        }
        self.server.requests.append(received)
        reply = json.dumps(received).encode()
        self.send_response(int(query.get("status", 200)))
        if "location" in query:
            self.send_header("location", query["location"])
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST = handle_request

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def echo_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), EchoHandler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
