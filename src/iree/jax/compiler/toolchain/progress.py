"""Shows on a terminal that a long compile is alive."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

QUIET_SECONDS = 2.0
_CLEAR_LINE = "\r\033[K"


@contextlib.contextmanager
def showing(activity: str) -> Iterator[None]:
    stream = sys.stderr
    if stream is None or not stream.isatty():
        yield
        return
    start, done = time.monotonic(), threading.Event()

    def tick() -> None:
        if done.wait(QUIET_SECONDS):
            return
        while True:
            line = f"{activity} ... {time.monotonic() - start:.0f} s"
            print(_CLEAR_LINE + line, end="", file=stream, flush=True)
            if done.wait(1.0):
                break
        print(_CLEAR_LINE, end="", file=stream, flush=True)

    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield
    finally:
        done.set()
        ticker.join()
