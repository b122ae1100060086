"""Runs named checks in child processes, and keeps the outcomes so that a run can continue."""

import json
import os
import select
import subprocess
import sys
import threading

SECONDS_PER_CHECK = 600


def serve(check):
    """The child: answers each name with `check(name)`, which is an outcome and its details."""
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)  # A check may print.
        for line in sys.stdin:
            print(json.dumps(check(line.strip())), file=answers, flush=True)


def run(names, path, arguments, settled):
    """Each name's outcome and details. Those that `path` has as `settled` do not run again."""
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    lines = [line for line in lines if line.endswith("\n")]  # A kill may have cut the last one.
    results = {name: (outcome, details) for name, outcome, details in map(json.loads, lines)}
    os.truncate(path, len("".join(lines))) if path.exists() else path.parent.mkdir(exist_ok=True)

    def record(name, outcome, details):
        results[name] = outcome, details
        with path.open("a") as file:
            file.write(json.dumps([name, outcome, details]) + "\n")

    todo = iter([name for name in names if results.get(name, ("",))[0] not in settled])
    threads = [
        threading.Thread(target=_work, args=(todo, arguments, record), daemon=True)
        for _ in range(os.cpu_count())
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return {name: results[name] for name in names}


def _work(names, arguments, record):
    """The child is replaced when it dies or hangs."""
    child = None
    for name in names:
        child = child or subprocess.Popen(
            [sys.executable, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        print(name, file=child.stdin, flush=True)
        answered = select.select([child.stdout], [], [], SECONDS_PER_CHECK)[0]
        if answered and (line := child.stdout.readline()):
            record(name, *json.loads(line))
        else:
            child.kill()
            record(name, "crash", f"exit status {child.wait()}")
            child = None
    if child:
        child.communicate()
