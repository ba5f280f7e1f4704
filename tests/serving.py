"""`wayword serve` on loopback, in a thread of the test's own process."""

import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, contextmanager
from pathlib import Path
from queue import Queue

import pytest
import requests

from wayword.workflows.cli import main, make_app
from wayword.workflows.commands import serve
from wayword.workflows.serve import server


def three_models(folder):
    """Unpack and build a tiny follower, speaker and checker, with their packs and scores."""
    with zipfile.ZipFile(Path(__file__).with_name("release-0.3.zip")) as archive:
        archive.extractall(folder)
    with chdir(folder), pytest.raises(SystemExit, match="0"):
        main(["build", "data/three.toml"])
    return folder


class Client:
    def __init__(self, root, link=None):
        self.root, self.link, self.session = root, link or root, requests.Session()
        self.session.trust_env = False

    def get(self, path="", **headers):
        return self.session.get(self.root + path, headers=headers, timeout=60)

    def post(self, name, headers=None, **body):
        return self.session.post(f"{self.root}api/{name}", json=body, headers=headers, timeout=60)

    def __call__(self, name, **body):
        reply = self.post(name, **body)
        assert reply.ok, reply.text
        return reply.json()


@contextmanager
def serving(*arguments):
    """Yield a client of the server. Its ``link`` is the one that was printed."""
    started, links, make = Queue(), [], server.server_of

    class Watched:
        def __init__(self, app):
            self.server = make(app)

        def run(self, sockets):
            started.put((self.server, sockets[0].getsockname()))
            self.server.run(sockets)

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(1) as pool:
        patch.setattr(server, "server_of", Watched)
        patch.setattr(serve, "print", lambda link, flush: links.append(link), raising=False)
        command = ["serve", "--port=0", *map(str, arguments)]
        running = pool.submit(make_app(), command, standalone_mode=False)
        running.add_done_callback(lambda _: started.put(None))
        own, (host, port) = started.get() or running.result()
        patch.undo()
        try:
            assert host == "127.0.0.1"
            yield Client(f"http://{host}:{port}/{links[0].split('/', 3)[3]}", links[0])
        finally:
            own.should_exit = True
