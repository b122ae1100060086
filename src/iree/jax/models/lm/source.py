"""The files of a checkpoint, in a folder or on the Hugging Face hub."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import huggingface_hub as hub

import iree.jax as ij
from iree.jax.errors import first_line

_NOT_FOUND = (401, 403, 404)  # The hub does not tell a missing model from a private one.


class Source:
    """One reading of a checkpoint.

    Without the hub, a file that its cache lacks counts as absent, as it does for transformers.
    `unanswered` names those files.
    """

    def __init__(self, model: str) -> None:
        self.model = model
        self.unanswered: list[str] = []
        self._hub_answered = False
        self._hub_failure: str | None = None

    def find(self, name: str) -> Path | None:
        """The path of a file, downloaded if need be, or None if the model has no such file."""
        if Path(self.model).is_dir():
            path = Path(self.model, name)
            return path if path.is_file() else None
        try:
            if (cached := hub.try_to_load_from_cache(self.model, name)) is not None:
                # Anything but a path is the cache's record that there is no such file.
                return Path(cached) if isinstance(cached, str) else None
            return Path(hub.hf_hub_download(self.model, name)) if self._is_on_hub(name) else None
        except hub.errors.HFValidationError:
            return None
        except Exception as error:  # Its HTTP client's errors come through unwrapped.
            raise self._cannot_download(name, first_line(error)) from None

    def lacks(self, name: str, message: str) -> ij.ArtifactError:
        """The error for a needed file that was not found: `message`, unless the hub is to blame."""
        if self._hub_failure:
            return self._cannot_download(name, self._hub_failure)
        return ij.ArtifactError(message)

    def _is_on_hub(self, name: str) -> bool:
        """One quick request: a download would retry for half a minute without a network."""
        if not self._hub_failure:
            try:
                hub.get_hf_file_metadata(hub.hf_hub_url(self.model, name), timeout=10)
            except Exception as error:
                if getattr(getattr(error, "response", None), "status_code", None) in _NOT_FOUND:
                    self._hub_answered = True
                    return False
                # A hub that fails midway must not make a file count as absent.
                if self._hub_answered or isinstance(error, hub.errors.HFValidationError):
                    raise
                self._hub_failure = first_line(error)
            else:
                self._hub_answered = True
                return True
        self.unanswered.append(name)
        return False

    def _cannot_download(self, name: str, cause: str) -> ij.ArtifactError:
        return ij.ArtifactError(
            f"Cannot download {name} of {self.model} from the Hugging Face hub: {cause}"
        )


def of(model: str | Source) -> Source:
    return model if isinstance(model, Source) else Source(model)


def find(model: str, name: str) -> Path | None:
    return Source(model).find(name)


def read_json(path: Path | None) -> dict[str, Any]:
    """The object in a file. It is empty if there is no file."""
    if path is None:
        return {}
    with reading(path):
        if not isinstance(found := json.loads(path.read_bytes()), dict):
            raise ValueError("it does not hold a JSON object")
    return found


def settings_in_use(given: Mapping[str, Any], idle: Mapping[str, Any]) -> list[str]:
    """Each setting of `idle`, unless it is empty or has the value there, which is inert."""
    return [name for name in idle if given.get(name) not in (None, [], {}, idle[name])]


def refuse_settings(path: Path | None, given: Mapping[str, Any], idle: Mapping[str, Any]) -> None:
    if used := settings_in_use(given, idle):
        raise ij.ArtifactError(
            f"{path} sets {', '.join(used)}, which iree-jax does not implement. "
            "To run the model without that, remove it from a copy of the folder."
        )


@contextlib.contextmanager
def reading(path: Path | str | None) -> Iterator[None]:
    try:
        yield
    except ij.Error:
        raise
    except KeyError as error:
        raise ij.ArtifactError(f"{path} cannot be read: it lacks {error}") from None
    except Exception as error:  # The libraries in Rust raise plain Exception.
        raise ij.ArtifactError(f"{path} cannot be read: {first_line(error)}") from None
