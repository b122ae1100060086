"""The files of a checkpoint, in a folder or on the Hugging Face hub."""

from pathlib import Path

import huggingface_hub as hub

import iree.jax as ij
from iree.jax.errors import first_line

_NOT_FOUND = (401, 403, 404)  # The hub does not tell a missing model from a private one.


def find(model: str, name: str) -> Path | None:
    """The path of a model's file, downloaded if need be, or None if it has no such file."""
    if Path(model).is_dir():
        path = Path(model, name)
        return path if path.is_file() else None
    try:
        if isinstance(cached := hub.try_to_load_from_cache(model, name), str):
            return Path(cached)
        # One quick request first: a download would retry for half a minute without a network.
        hub.get_hf_file_metadata(hub.hf_hub_url(model, name))
        return Path(hub.hf_hub_download(model, name))
    except hub.errors.HFValidationError:
        return None
    except Exception as error:  # Its HTTP client's errors come through unwrapped.
        if getattr(getattr(error, "response", None), "status_code", None) in _NOT_FOUND:
            return None
        raise ij.ArtifactError(
            f"Cannot download {name} of {model} from the Hugging Face hub: {first_line(error)}"
        ) from None
