"""A hub model whose files are in Hugging Face's cache, while the hub cannot be asked."""

import shutil
import socket
from types import SimpleNamespace

import huggingface_hub as hub
import pytest
from huggingface_hub import constants

import iree.jax as ij
from iree.jax.models import gpt2
from iree.jax.models.gpt2 import checkpoint

MODEL = "some/model"


@pytest.fixture
def snapshot(tiny, tmp_path, monkeypatch):
    """The model's cached files, with the hub's address at a closed port."""
    repository, commit = tmp_path / "hub/models--some--model", "0" * 40
    folder = shutil.copytree(tiny.path, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setattr(hub, "hf_hub_url", lambda model, name: f"{address}/{model}/{name}")
        yield folder


def answer(monkeypatch, statuses):
    """Stands in for the hub. Returns the list of the files that it is asked for."""
    asked = []

    def metadata(url, **_):
        asked.append(name := url.rpartition("/")[2])
        if (status := statuses.get(name, 404)) != 200:
            error = OSError(f"status {status}")
            error.response = SimpleNamespace(status_code=status)
            raise error

    monkeypatch.setattr(hub, "get_hf_file_metadata", metadata)
    return asked


@pytest.mark.parametrize("offline", [False, True], ids=["unreachable", "HF_HUB_OFFLINE"])
def test_a_full_cache_is_enough(tiny, snapshot, monkeypatch, offline):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
    (snapshot / "model.safetensors").rename(snapshot / "0.safetensors")
    (snapshot / "model.safetensors.index.json").write_text('{"weight_map": {"": "0.safetensors"}}')
    config = checkpoint.read_config(MODEL)
    assert checkpoint.read_tokenizer(MODEL) == checkpoint.read_tokenizer(str(tiny.path))
    assert checkpoint.read_weights(MODEL, config).keys() == tiny.weights.keys()

    (snapshot / "0.safetensors").unlink()
    with pytest.raises(ij.ArtifactError, match=r"Cannot download 0\.safetensors of some/model"):
        checkpoint.read_weights(MODEL, config)


def test_a_hub_that_fails_midway_does_not_hide_a_file(snapshot, monkeypatch):
    answer(monkeypatch, {"added_tokens.json": 503})
    with pytest.raises(ij.ArtifactError, match=r"Cannot download added_tokens\.json.*503"):
        checkpoint.read_tokenizer(MODEL)


def test_an_entry_built_offline_is_completed_online(snapshot, monkeypatch, own_entries):
    asked = answer(monkeypatch, {"generation_config.json": 503})
    assert gpt2.load(MODEL).tokenize("ab") == [64, 65]
    assert len(asked) == 1  # Each could wait for a timeout.

    def download(model, name):
        (snapshot / name).write_text('{"ab": 257}')
        return str(snapshot / name)

    monkeypatch.setattr(hub, "hf_hub_download", download)
    asked = answer(monkeypatch, {"added_tokens.json": 200})
    assert gpt2.load(MODEL).tokenize("ab") == [257]
    asked.clear()
    gpt2.load(MODEL)
    assert not asked
