"""The files of a checkpoint, in a folder or on the Hugging Face hub."""

import contextlib
import functools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import huggingface_hub as hub

import iree.jax as ij
from iree.jax.errors import first_line
from iree.jax.models.lm import origins

CONFIG = "config.json"

_NOT_FOUND = (401, 403, 404)  # The hub does not tell a missing model from a private one.


class Source:
    """One reading of a checkpoint. All the files of a hub model come from one commit.

    Without the hub, a file that its cache lacks counts as absent, as it does for transformers.
    """

    def __init__(self, model: str, revision: str | None = None) -> None:
        self.model, self.revision = model, revision
        self._is_local = Path(model).is_dir()
        self._states: dict[str, origins.FileState] = {}
        self._hub_answered = self._assumed_absent = False
        self._hub_failure: Exception | None = None

    def find(self, name: str) -> Path | None:
        """The path of a file, downloaded if need be, or None if the model has no such file."""
        if self._is_local:
            path = Path(self.model, name)
            with reading(path):
                return path if self._states.setdefault(name, origins.state_of(path)) else None
        try:
            return self._find_on_hub(name, self._commit) if self._commit else None
        except hub.errors.HFValidationError:
            return None
        except Exception as error:  # Its HTTP client's errors come through unwrapped.
            raise self._cannot_download(name, error) from None

    def origin(self) -> origins.Origin:
        """What has been read so far."""
        has_commit = not (self._is_local or self._assumed_absent)
        return origins.Origin(self._states, self._commit if has_commit else None)

    def check_unchanged(self, *made: Path) -> None:
        """Refuses a reading during which a file changed, and removes what was `made` of it."""
        if names := origins.changed(self.model, self._states):
            for path in made:
                path.unlink(missing_ok=True)
            raise ij.ArtifactError(
                f"{Path(self.model, names[0])} changed while the model was being read. "
                "Try again when the checkpoint is complete."
            )

    @functools.cached_property
    def _commit(self) -> str | None:
        """That of the revision: the hub's, or else the last one in its cache."""
        # Unlike a download from a commit, this one records the revision's commit in the cache.
        path = (
            hub.hf_hub_download(self.model, CONFIG, revision=self.revision)
            if self._is_on_hub(CONFIG, self.revision)
            else hub.try_to_load_from_cache(self.model, CONFIG, revision=self.revision)
        )
        return Path(path).parent.name if isinstance(path, str) else None

    def _find_on_hub(self, name: str, commit: str) -> Path | None:
        if (cached := hub.try_to_load_from_cache(self.model, name, revision=commit)) is not None:
            # Anything but a path is the cache's record that there is no such file.
            return Path(cached) if isinstance(cached, str) else None
        if self._is_on_hub(name, commit):
            return Path(hub.hf_hub_download(self.model, name, revision=commit))
        self._assumed_absent |= not self._hub_answered
        return None

    def lacks(self, name: str, message: str) -> ij.ArtifactError:
        """The error for a needed file that was not found: `message`, unless the hub is to blame."""
        is_unknown = name == CONFIG and _status(self._hub_failure) in _NOT_FOUND
        if self._hub_failure and not is_unknown:
            return self._cannot_download(name, self._hub_failure)
        return ij.ArtifactError(message)

    def _is_on_hub(self, name: str, revision: str | None) -> bool:
        """One quick request: a download would retry for half a minute without a network."""
        if self._hub_failure:
            return False
        url = hub.hf_hub_url(self.model, name, revision=revision)
        try:
            hub.get_hf_file_metadata(url, timeout=10)
        except Exception as error:
            if not self._hub_answered:
                self._hub_failure = error
            elif _status(error) != 404:
                raise  # A hub that fails midway must not make a file count as absent.
            return False
        self._hub_answered = True
        return True

    def _cannot_download(self, name: str, cause: Exception) -> ij.ArtifactError:
        return ij.ArtifactError(
            f"Cannot download {name} of {self.model} from the Hugging Face hub: {first_line(cause)}"
        )


def _status(error: Exception | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def read_json(path: Path | None) -> dict[str, Any]:
    """The object in a file. It is empty if there is no file."""
    if path is None:
        return {}
    with reading(path):
        if not isinstance(found := json.loads(path.read_bytes()), dict):
            raise ValueError("it does not hold a JSON object")
    return found


def refuse_settings(path: Path | None, given: Mapping[str, Any], idle: Mapping[str, Any]) -> None:
    """Refuses each setting of `idle`, unless it is empty or has the value there, which is inert."""
    if used := [name for name in idle if given.get(name) not in (None, [], {}, idle[name])]:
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
