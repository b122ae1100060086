"""Records which state of a checkpoint was read, and tells whether it is still the latest."""

import contextlib
import os
import queue
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

# How long a start waits for the hub once the cached model is ready to run.
_PATIENCE_SECONDS = 0.5
_REQUEST_SECONDS = 10
_MOST_REDIRECTS = 3

FileState = list[int] | None


class Origin(NamedTuple):
    """`files` has each file that was looked for in a folder, as it was before it was read.

    `commit` is a hub model's. It is None if the hub could not say which files the commit has.
    """

    files: dict[str, FileState]
    commit: str | None


def state_of(path: Path) -> FileState:
    """Numbers that change when a file is written or replaced, even if its date is put back."""
    if not path.is_file():
        return None
    stat = path.stat()
    return [stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]


def changed(folder: str, files: dict[str, FileState]) -> list[str]:
    """The names of the `files` that were since written, replaced, added or removed."""
    return [name for name, state in files.items() if state_of(Path(folder, name)) != state]


def ask_for_commit(model: str, revision: str | None) -> Callable[[], str | None]:
    """Asks the hub in the background. The result gives the commit, or None if that takes long."""
    answers: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def ask() -> None:
        commit = None
        with contextlib.suppress(Exception):  # Whatever fails, the cached model will do.
            commit = _commit(model, revision or "main")
        answers.put(commit)

    def answer() -> str | None:
        with contextlib.suppress(queue.Empty):
            return answers.get(timeout=_PATIENCE_SECONDS)
        return None

    threading.Thread(target=ask, daemon=True).start()
    return answer


def _commit(model: str, revision: str) -> str | None:
    """Uses urllib, since importing the hub's own client takes as long as the rest of a start."""
    import urllib.request

    from huggingface_hub import constants

    if constants.HF_HUB_OFFLINE:
        return None
    headers = {}
    if not constants.HF_HUB_DISABLE_IMPLICIT_TOKEN and (token := _token(constants.HF_TOKEN_PATH)):
        headers["Authorization"] = f"Bearer {token}"
    # It follows no redirect, which could take the token to another host.
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler())
    url = (
        f"{constants.ENDPOINT}/{model}/resolve/{urllib.parse.quote(revision, safe='')}/config.json"
    )
    for _ in range(_MOST_REDIRECTS):
        request = urllib.request.Request(url, headers=headers, method="HEAD")
        with opener.open(request, timeout=_REQUEST_SECONDS) as response:
            commit, moved = map(response.headers.get, ("X-Repo-Commit", "Location"))
        # The hub redirects the old name of a model that was renamed.
        url = urllib.parse.urljoin(url, moved)
        if commit or not moved or not url.startswith(f"{constants.ENDPOINT}/"):
            return str(commit) if commit else None
    return None


def _token(file: str) -> str:
    stored = Path(file).read_text() if Path(file).is_file() else ""
    return (os.environ.get("HF_TOKEN") or stored).strip()
