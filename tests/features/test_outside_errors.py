"""What other libraries raise becomes a message and an exit code."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from wayword.features.support import weights
from wayword.features.support.errors import StorageError, UnavailableError
from wayword.features.support.files import read_bytes
from wayword.features.support.locations import locate


@pytest.mark.parametrize("code", ["AccessDenied", "InvalidObjectState", "ExpiredToken", "SlowDown"])
def test_an_object_stores_refusal_is_told_as_the_storages_failure(monkeypatch, code):
    from botocore.exceptions import ClientError
    from s3fs.errors import translate_boto_error

    def refuse(*_):
        answer = {"Error": {"Code": code, "Message": "Its own words."}}
        raise translate_boto_error(ClientError(answer, "GetObject"))

    monkeypatch.setattr(type(path := locate("memory://bucket/a.json")), "open", refuse)
    with pytest.raises(StorageError, match=r"a\.json: Its own words\.$"):
        read_bytes(path)


def test_a_proxy_that_wants_a_password_is_a_failed_download(monkeypatch, tmp_path):
    from huggingface_hub import close_session, constants, snapshot_download

    asked = []

    class Proxy(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            asked.append(self.path)
            self.send_error(407)

    with HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{proxy.server_port}"
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("https_proxy", f"http://{address}")
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        close_session()  # its client reads the proxy's address when it is made

        def fetch(local):
            where = {"endpoint": f"https://{address}", "cache_dir": tmp_path}
            return snapshot_download("owner/name", local_files_only=local, **where)

        try:
            with pytest.raises(UnavailableError, match="ProxyError"):
                weights._cached_or_fetched(fetch, "owner/name", True)
        finally:
            close_session()
            proxy.shutdown()
    assert asked
