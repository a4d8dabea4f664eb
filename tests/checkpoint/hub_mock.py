"""A model hub on loopback that, like the real one, redirects large files to a CDN."""

import hashlib
import re
from urllib.parse import unquote

from tests.net.mock_server import MockServer

MODEL = "org/name"


def etag_of(name, content):
    if name.endswith(".safetensors"):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def send_range(request, content, keep=None):
    """With `keep`, sends only that many of the bytes promised."""
    start = int(re.match(r"bytes=(\d+)-", request.headers.get("Range", "bytes=0-"))[1])
    headers = {"Content-Length": len(content) - start, "ETag": '"of-the-cdn"'}
    if start:
        headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
    request.reply(206 if start else 200, content[start:][:keep], headers)


class MockHub(MockServer):
    """Serves MODEL. A test may replace `send_large`, `answer` or `etag_of`."""

    def __init__(self):
        super().__init__(self.route)
        self.commits, self.refs, self.large = {}, {}, {}
        self.send_large, self.etag_of = send_range, etag_of
        self.cdn = MockServer(lambda request: self.send_large(request, self.large[request.path]))

    def __exit__(self, *_):
        self.cdn.__exit__()
        super().__exit__()

    def push(self, files, ref="main"):
        commit = hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        self.commits[commit] = files
        self.refs[ref] = self.refs[commit] = commit
        return commit

    def route(self, request):
        listing = re.fullmatch(f"/api/models/{MODEL}/revision/([^/]+)", request.path)
        file = re.fullmatch(f"(/moved)?/{MODEL}/resolve/([^/]+)/(.+)", request.path)
        if not listing and not file:
            return request.reply(401)
        commit = self.refs.get(unquote(listing[1] if listing else file[2]))
        if not commit:
            return request.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        if file:
            return self.send_file(request, commit, file[3], moved=file[1])
        siblings = ",".join(f'{{"rfilename": "{name}"}}' for name in self.commits[commit])
        request.reply(body=f'{{"sha": "{commit}", "siblings": [{siblings}]}}'.encode())

    def send_file(self, request, commit, name, moved):
        content = self.commits[commit][name]
        etag = self.etag_of(name, content)
        headers = {"X-Repo-Commit": commit, "X-Linked-ETag": f'"{etag}"'}
        if name.endswith(".safetensors"):
            self.large[f"/{etag}"] = content
            location = f"http://localhost:{self.cdn.server_port}/{etag}"
            request.redirect(location, headers | {"X-Linked-Size": len(content)})
        elif not moved:
            request.redirect(f"/moved{request.path}", headers)
        else:
            request.reply(200, content, {"X-Repo-Commit": commit, "ETag": f'W/"{etag}"'})
