"""Models from a stand-in for the Hugging Face hub, which may move on, fail or keep silent."""

import hashlib
import http.server
import threading

import pytest
from huggingface_hub import constants

import iree.jax as ij
from iree.jax.cli import main
from iree.jax.models import gpt2, lm
from iree.jax.models.lm import config_files, origins, tokenizer_files
from iree.jax.models.lm.source import Source

from checkpoints import read_tokenizer, read_weights

MODEL = "some/model"
FIRST, SECOND = "1" * 40, "2" * 40
# The second commit adds a token for "ab".
OLD, NEW = [64, 65], [257]


class Hub(http.server.ThreadingHTTPServer):
    """`failures` has a status for some files. It answers only while `is_awake` is set."""

    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), Handler)
        self.commits = {FIRST: files, SECOND: files | {"added_tokens.json": b'{"ab": 257}'}}
        self.branches, self.failures, self.asked = {"main": FIRST, "next/one": SECOND}, {}, []
        self.token, self.is_awake = None, threading.Event()
        self.is_awake.set()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        hub.is_awake.wait()
        model, _, rest = self.path[1:].partition("/resolve/")
        revision, _, name = rest.partition("/")
        hub.asked.append(name)
        commit = hub.branches.get(revision.replace("%2F", "/"), revision)
        content = hub.commits.get(commit, {}).get(name)
        status, headers = hub.failures.get(name, 404 if content is None else 200), {}
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            status = 401
        if model != MODEL:
            status, headers = 307, {"Location": f"/{MODEL}/resolve/{rest}"}
        if status == 200:
            headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha256(content).hexdigest()}
        body = content if status == 200 else b""
        self.send_response(status)
        for header in (headers | {"Content-Length": len(body)}).items():
            self.send_header(*header)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tiny, tmp_path, monkeypatch, own_entries):
    with Hub({path.name: path.read_bytes() for path in tiny.path.iterdir()}) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_TOKEN_PATH": str(tmp_path / "token"),
            "HF_HUB_OFFLINE": False,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.delenv("HF_TOKEN", raising=False)
        # However busy the machine is, an answer is in time.
        monkeypatch.setattr(origins, "_PATIENCE_SECONDS", 60)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.is_awake.set()
        server.shutdown()


def test_a_model_follows_its_branch_unless_the_hub_fails_or_is_slow(hub, monkeypatch, own_entries):
    assert gpt2.load(MODEL).tokenize("ab") == OLD
    hub.asked.clear()
    gpt2.load(MODEL)
    assert hub.asked == ["config.json"]

    hub.branches["main"], hub.failures = SECOND, {"config.json": 503}
    assert gpt2.load(MODEL).tokenize("ab") == OLD
    hub.failures.clear()
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        assert gpt2.load(MODEL).tokenize("ab") == OLD
    with monkeypatch.context() as patch:
        patch.setattr(origins, "_PATIENCE_SECONDS", 0.01)
        hub.is_awake.clear()
        assert gpt2.load(MODEL).tokenize("ab") == OLD
        hub.is_awake.set()
    assert gpt2.load(MODEL).tokenize("ab") == NEW
    assert len(list(own_entries.glob("*/"))) == 1


def test_a_revision_is_a_branch_or_a_commit(hub, tiny, capsys):
    assert lm.load(MODEL, revision="next/one").tokenize("ab") == NEW
    assert lm.load(MODEL, revision=FIRST).tokenize("ab") == OLD
    hub.asked.clear()
    assert lm.load(MODEL, revision=FIRST).tokenize("ab") == OLD
    assert not hub.asked
    assert main(["generate", MODEL, "a", "--revision", "typo"]) == 1
    assert "at the revision 'typo'" in capsys.readouterr().err
    with pytest.raises(ij.Error, match="only a model on the hub has a revision"):
        lm.load(tiny.path, revision="main")


def test_the_commit_of_a_private_and_renamed_model(hub, tmp_path):
    hub.token = "made-up"
    assert origins.ask_for_commit("old/name", "next/one")() is None
    (tmp_path / "token").write_text("made-up\n")
    assert origins.ask_for_commit("old/name", "next/one")() == SECOND


def test_all_files_come_from_one_commit(hub):
    source = Source(MODEL)
    config_files.read(source)
    hub.branches["main"] = SECOND
    assert source.find("added_tokens.json") is None
    assert source.origin().commit == FIRST


@pytest.mark.parametrize("offline", [False, True], ids=["failing", "HF_HUB_OFFLINE"])
def test_a_full_cache_is_enough(hub, tiny, monkeypatch, offline):
    files = hub.commits[FIRST]
    files["0.safetensors"] = files.pop("model.safetensors")
    files["model.safetensors.index.json"] = b'{"weight_map": {"": "0.safetensors"}}'
    cached = {name: Source(MODEL).find(name) for name in files}
    hub.failures["config.json"] = 503
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
    assert tokenizer_files.read(Source(MODEL)) == tokenizer_files.read(Source(str(tiny.path)))
    assert read_weights(MODEL).keys() == tiny.weights.keys()

    cached["0.safetensors"].unlink()
    with pytest.raises(ij.ArtifactError, match=r"Cannot download 0\.safetensors of some/model"):
        read_weights(MODEL)


@pytest.mark.parametrize("status", [403, 503])
def test_a_hub_that_fails_midway_does_not_hide_a_file(hub, status):
    hub.failures["added_tokens.json"] = status
    with pytest.raises(ij.ArtifactError, match=rf"Cannot download added_tokens\.json.*{status}"):
        read_tokenizer(MODEL)


def test_an_entry_built_offline_is_completed_online(hub):
    hub.branches["main"] = SECOND
    for name in hub.commits[FIRST]:
        Source(MODEL).find(name)
    hub.asked.clear()
    hub.failures["config.json"] = 503
    assert gpt2.load(MODEL).tokenize("ab") == OLD
    assert len(hub.asked) == 1  # Each could wait for a timeout.
    hub.failures.clear()
    assert gpt2.load(MODEL).tokenize("ab") == NEW
