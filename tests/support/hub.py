"""Serve a stand-in for the Hugging Face hub on loopback. Each of its repos is a folder."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "hf_standin"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        if path == "/api/models":
            return self.search(parse_qs(urlsplit(self.path).query))
        listing = re.fullmatch(r"/api/models/([^/]+/[^/]+)", path)
        match = listing or re.fullmatch(r"/([^/]+/[^/]+)/resolve/\w+/(.+)", path)
        if not match or not (repo := self.server.root / match[1]).is_dir():
            return self.answer(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        files = sorted(file for file in repo.rglob("*") if file.is_file())
        commit = hashlib.sha1(b"".join(file.read_bytes() for file in files)).hexdigest()
        if listing:
            names = [
                {
                    "rfilename": file.relative_to(repo).as_posix(),
                    "size": self.server.sizes.get(file.name, file.stat().st_size),
                }
                for file in files
            ]
            return self.answer(
                200, json.dumps({"id": match[1], "sha": commit, "siblings": names}).encode()
            )
        if "gated" in match[1] and self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.answer(401, b"{}", {"X-Error-Code": "GatedRepo"})
        data = (repo / match[2]).read_bytes()
        if opening := re.fullmatch(r"bytes=0-(\d+)", self.headers["Range"] or ""):
            self.server.openings.append(match[2])
            return self.answer(206, data[: int(opening[1]) + 1])
        if self.command == "GET":
            self.server.downloads.append(match[2])
        return self.answer(
            200, data, {"X-Repo-Commit": commit, "ETag": hashlib.sha1(data).hexdigest()}
        )

    do_HEAD = do_GET

    def search(self, query):
        """Answer a search for repos. Each repo lists its tags in a file named `tags`."""
        found = [
            {"id": path.parent.relative_to(self.server.root).as_posix()}
            for path in sorted(self.server.root.glob("*/*/tags"))
            if set(query["filter"]) <= set(path.read_text().split())
            and query.get("search", [""])[0] in path.parent.name
        ]
        self.answer(200, json.dumps(found).encode())

    def answer(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def stand_in(root):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.root, server.downloads, server.openings, server.sizes = root, [], [], {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
