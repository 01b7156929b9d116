"""Models by their Hugging Face id, from a stand-in for the hub on this machine."""

import hashlib
import http.server
import threading

import pytest
from huggingface_hub import constants

from cnn_jax import UserError
from cnn_jax.api import stored
from cnn_jax.pretrained import hub

FILES = {"/lab/net/resolve/main/config.json": b'{"architecture": "swin_tiny"}'}


@pytest.fixture
def server(tmp_path, monkeypatch):
    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.requests.append(self.path)
            content = FILES.get(self.path, b"")
            self.send_response(200 if content else 404)
            if not content:
                self.send_header(
                    "X-Error-Code", "EntryNotFound" if "/lab/net/" in self.path else "RepoNotFound"
                )
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha1(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(FILES.get(self.path, b""))

        def log_message(self, *_):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.requests, address = [], f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.chdir(tmp_path)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_a_very_large_timeout_does_not_stop_a_download(server, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    assert b"swin_tiny" in hub.download("lab/net", "config.json").read_bytes()


def test_a_cached_file_needs_no_network(server):
    file = hub.download("lab/net", "config.json")
    assert b"swin_tiny" in file.read_bytes()
    server.requests.clear()
    assert hub.download("lab/net", "config.json") == file
    assert server.requests == []


def test_without_a_network_one_line_says_what_to_do(server, command):
    server.shutdown()
    server.server_close()
    status, printed, error = command("predict", "--model=lab/net", ".")
    assert (status, printed, error.count("\n")) == (1, "", 1)
    assert "is not cached" in error
    assert "model.safetensors into a folder" in error


def test_what_the_hub_lacks_is_named(server):
    with pytest.raises(UserError, match="lab/other is neither a folder here nor a model"):
        stored.find("lab/other")
    with pytest.raises(UserError, match=r"has no model\.safetensors"):
        hub.download("lab/net", "model.safetensors")
    with pytest.raises(UserError, match="swin_tiny, which is not supported"):
        stored.find("hf-hub:lab/net")
    assert not any("safetensors" in path for path in server.requests[-2:])


def test_a_mistyped_workdir_is_not_sent_to_the_hub(server, tmp_path):
    (tmp_path / "runs/demo").mkdir(parents=True)
    with pytest.raises(UserError, match="Did you mean 'runs/demo'"):
        stored.find("runs/dmeo")
    assert server.requests == []
