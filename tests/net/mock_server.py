"""An HTTP server on loopback whose answers a test scripts."""

import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# The flags with which a server may fetch media from a mock.
LOOPBACK_MEDIA = ("--allowed-media-domains", "127.0.0.1")


def clean_environment(**variables):
    """This process's environment without its proxy, certificate and hub settings."""
    settings = ("PROXY", "SSL_CERT", "CA_BUNDLE", "HF_", "HUGGING", "TRANSFORMERS", "XDG_")
    kept = {k: v for k, v in os.environ.items() if not any(s in k.upper() for s in settings)}
    return kept | {name: str(value) for name, value in variables.items()}


class Request(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self)
        self.server.answer(self)

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    do_HEAD = do_CONNECT = do_GET
    do_PUT = do_POST

    def reply(self, status=200, body=b"", headers=None):
        """A header whose value is None is left out."""
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def redirect(self, location, headers=None):
        self.reply(302, b"moved", {"Location": location} | (headers or {}))

    def hang(self):
        self.server.closing.wait()

    def log_message(self, *_):
        pass


class MockServer(ThreadingHTTPServer):
    """Calls `answer` with each Request, and keeps them all in `requests`."""

    request_queue_size = 64

    def __init__(self, answer, tls=None):
        super().__init__(("127.0.0.1", 0), Request)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.answer = answer
        self.requests = []
        self.connections = 0
        self.closing = threading.Event()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def verify_request(self, *_):
        self.connections += 1
        return True

    def handle_error(self, *_):
        """Clients hang up on purpose."""

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
