import hashlib
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from wayword import WaywordError
from wayword.features.support.errors import UnavailableError
from wayword.features.support.java.maven import Jar, central_mirror, fetch
from wayword.features.support.java.runtime import JavaWorker

JAR = Jar("org.example", "tool", "1.0", hashlib.sha256(b"jar").hexdigest(), 3, "models")


def settings_xml(folder, *mirrors):
    entries = "".join(
        f"<mirror><mirrorOf>{of}</mirrorOf><url>{url}</url></mirror>" for of, url in mirrors
    )
    folder.mkdir(exist_ok=True)
    path = folder / "settings.xml"
    path.write_text(f'<settings xmlns="urn:example"><mirrors>{entries}</mirrors></settings>')
    return path


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A Maven repository on loopback, named in a scratch home's settings."""
    served = tmp_path / "repository/org/example/tool/1.0" / JAR.name
    served.parent.mkdir(parents=True)
    served.write_bytes(b"jar")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    settings_xml(
        tmp_path / ".m2", ("*", f"http://user:secret@127.0.0.1:{server.server_port}/repository/")
    )
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("WAYWORD_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("WAYWORD_MAVEN_MIRROR", raising=False)
    yield served
    server.shutdown()
    server.server_close()


def test_jar_comes_from_the_mirror_once(mirror):
    assert fetch(JAR).read_bytes() == b"jar"
    mirror.unlink()
    assert fetch(JAR).read_bytes() == b"jar"


def test_wrong_hash_leaves_nothing(mirror, tmp_path):
    mirror.write_bytes(b"bad")
    with pytest.raises(UnavailableError, match="wrong SHA-256"):
        fetch(JAR)
    assert not list((tmp_path / "cache").rglob("*.jar"))


def test_failed_download_hides_the_password(mirror):
    with pytest.raises(UnavailableError, match="Cannot download") as caught:
        fetch(replace(JAR, version="2.0"))
    assert "secret" not in str(caught.value)


def test_mirror_choice(tmp_path):
    assert central_mirror(settings_xml(tmp_path, ("*", "any"), ("central", "named"))) == "named"
    assert central_mirror(settings_xml(tmp_path, ("*,!central", "others"))) is None


def test_launcher_without_a_java_behind_it(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/java").write_text("#!/bin/sh\necho No runtime >&2; exit 1\n")
    (tmp_path / "bin/java").chmod(0o755)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(UnavailableError, match=r"No runtime.*Install Java"):
        JavaWorker("collections:Counter", [])


def test_worker_failure_is_reported():
    worker = JavaWorker("collections:Counter", [])
    assert worker.call("total") == 0
    with pytest.raises(WaywordError, match=r"stopped.*KeyError"):
        worker.call("pop", "absent")
    assert not worker.alive
