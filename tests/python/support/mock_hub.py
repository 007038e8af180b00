"""A model hub on the loopback interface that can misbehave. Like the real one, it sends large files from a second
server, through links that work once."""

import hashlib
import json
import threading
import uuid
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

REPO = "owner/model"
PAGE_LEN = 3
STALE_TOKEN = "hf_stale"


def is_large(name):
    return name.endswith((".gguf", ".safetensors"))


def git_hash(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


@dataclass
class Request:
    at_storage: bool
    path: str
    headers: dict


@dataclass
class Fault:
    """Spoils one answer of the storage server."""

    status: int | None = None
    content: bytes | None = None
    ignore_range: bool = False
    cut_after: int | None = None
    pause_after: int | None = None


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        hub, at_storage = self.server.hub, self.server is self.server.hub.storage
        hub.requests.append(Request(at_storage, unquote(self.path), dict(self.headers)))
        path = unquote(urlsplit(self.path).path)
        if at_storage:
            self.send_file(hub.files[hub.links.pop(path)], hub.faults.pop(0) if hub.faults else Fault())
        elif path.startswith(("/old/name/", "/api/models/old/name/")):
            self.answer(307, Location=self.path.replace("old/name", REPO))
        elif hub.refusals:
            status, headers = hub.refusals.pop(0)
            self.answer(status, b"later", **headers)
        elif self.headers["Authorization"] == f"Bearer {STALE_TOKEN}":
            self.answer(401, b"Invalid credentials")
        elif REPO not in path or (hub.token and self.headers["Authorization"] != f"Bearer {hub.token}"):
            self.answer(401, b"no")
        elif path in hub.overrides:
            status, body, headers = hub.overrides[path]
            self.answer(status, body, **headers)
        elif "/resolve/" in path:
            self.resolve(path.split("/", 5)[5])
        elif "/tree/" in path:
            self.send_page(int(parse_qs(urlsplit(self.path).query).get("cursor", [0])[0]))
        else:
            self.answer(200, json.dumps({"id": REPO, "sha": hub.commit}).encode())

    do_HEAD = do_GET

    def answer(self, status, body=b"", n_sent=None, **headers):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        hub = self.server.hub
        if n_sent is None and (key := next((key for key in hub.cut_once if key in self.path), None)):
            hub.cut_once.remove(key)
            n_sent = len(body) // 2
        if self.command == "GET":
            self.wfile.write(body[:n_sent])

    def send_page(self, cursor):
        hub = self.server.hub
        entries = [{"type": "directory", "path": "folder", "oid": "0" * 40}, *map(hub.describe, hub.files)]
        link = f'<{hub.endpoint}{urlsplit(self.path).path}?cursor={cursor + PAGE_LEN}>; rel="next"'
        headers = {"Link": link} if cursor + PAGE_LEN < len(entries) else {}
        self.answer(200, json.dumps(entries[cursor : cursor + PAGE_LEN]).encode(), **headers)

    def resolve(self, name):
        hub = self.server.hub
        entry = hub.describe(name)
        headers = {"X-Repo-Commit": hub.commit, "X-Linked-Etag": entry.get("lfs", entry)["oid"]}
        if not is_large(name):
            return self.answer(200, hub.files[name], **headers)
        link = f"/signed-{uuid.uuid4()}"
        hub.links[link] = name
        self.answer(302, Location=hub.storage_url + link, **headers, **{"X-Linked-Size": entry["size"]})

    def send_file(self, content, fault):
        if fault.status:
            return self.answer(fault.status, b"busy")
        content = content if fault.content is None else fault.content
        asked = None if fault.ignore_range else self.headers["Range"]
        first, last = (asked or "bytes=0-")[6:].split("-")
        start, end = int(first), min(int(last or len(content)) + 1, len(content))
        if start and start >= len(content):
            return self.answer(416)
        if end - start > self.server.hub.most_bytes and not fault.ignore_range:
            return self.answer(400, b"<h1>400</h1>")
        headers = {"Content-Range": f"bytes {start}-{end - 1}/{len(content)}"} if asked else {}
        self.answer(206 if asked else 200, content[start:end], fault.pause_after or fault.cut_after, **headers)
        if fault.pause_after:
            self.server.hub.resume.wait(30)
            self.wfile.write(content[start + fault.pause_after : end])


class Server(ThreadingHTTPServer):
    def __init__(self, hub):
        super().__init__(("127.0.0.1", 0), Handler)
        self.hub = hub
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, request, address):
        """Clients hang up on purpose."""


class MockHub:
    def __init__(self):
        self.files, self.links, self.overrides = {}, {}, {}
        self.faults, self.requests = [], []
        self.cut_once = []  # For each of these, the next answer whose path has it ends halfway.
        self.refusals = []  # The status and the headers of the next answers of the hub itself.
        self.most_bytes = 1 << 40  # That the storage sends in one answer.
        self.commit, self.token = "a" * 40, None
        self.resume = threading.Event()
        self.api, self.storage = Server(self), Server(self)
        self.endpoint = f"http://127.0.0.1:{self.api.server_port}"
        self.storage_url = f"http://127.0.0.1:{self.storage.server_port}"

    def close(self):
        self.resume.set()
        for server in self.api, self.storage:
            server.shutdown()
            server.server_close()

    def describe(self, name):
        content = self.files[name]
        entry = {"type": "file", "path": name, "size": len(content), "oid": git_hash(content)}
        large = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
        return entry | {"lfs": large} if is_large(name) else entry

    def ranges(self):
        """What each request for a large file asked for."""
        return [request.headers.get("Range") for request in self.requests if request.at_storage]
