"""A server of OpenAI's chat protocol on loopback, whose behaviour is a function.

``python chat_server.py SECONDS`` prints its address, and answers ``Action: 1`` after that long.
"""

import json
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Response(NamedTuple):
    body: object
    status: int = 200
    headers: tuple = ()
    sent: float = 1
    """The share of the body that is sent before the connection closes."""


def completion(text, ending="stop", reply_tokens=10):
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": ending}
    usage = {"prompt_tokens": 100, "completion_tokens": reply_tokens}
    return Response({"choices": [choice], "usage": usage})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.headers = self.headers
        response = self.server.behave(request)
        if response is None:  # as a server that dies
            self.close_connection = True
            return
        body = json.dumps(response.body).encode()
        self.send_response(response.status)
        for header in (("Content-Type", "application/json"), *response.headers):
            self.send_header(*header)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: round(response.sent * len(body))])
        self.close_connection = response.sent < 1

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        """A client that gave up waiting is no fault."""


@contextmanager
def chat_server(behave):
    """Yield a server with ``url``, ``requests`` and ``behave``, which may be replaced."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.behave, server.requests = behave, []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


if __name__ == "__main__":
    with chat_server(lambda _: time.sleep(float(sys.argv[1])) or completion("Action: 1")) as slow:
        print(slow.url, flush=True)
        sys.stdin.read()
