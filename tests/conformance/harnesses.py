"""Runs JAX's own tests of its primitives on IREE, and writes docs/primitives.md.

    python tests/conformance/harnesses.py [--sample N] [--only REGEX] [--write-docs]

Results are appended to a file as they come. Running the command again continues from there.
"""

import argparse
import collections
import functools
import json
import os
import random
import re
import select
import subprocess
import sys
import threading
import warnings
import zlib
from pathlib import Path

import jax
import numpy as np
from jax._src.internal_test_util import test_harnesses

import iree.jax as ij
from iree.jax.program.verify import describe_difference

ROOT = Path(__file__).parents[2]
SECONDS_PER_HARNESS = 180


@functools.cache
def harnesses():
    """Those that JAX can run on a CPU, by name."""
    return {h.fullname: h for h in test_harnesses.all_harnesses if h.filter("cpu")}


def sample(count, seed=0, per_group=2):
    """Seeded names that cover every group `per_group` times, and are otherwise uniform."""
    names = sorted(harnesses())
    random.Random(seed).shuffle(names)
    seen, first, rest = collections.Counter(), [], []
    for name in names:
        seen[harnesses()[name].group_name] += 1
        (first if seen[harnesses()[name].group_name] <= per_group else rest).append(name)
    return (first + rest)[:count]


def adjoint(x):
    return x.swapaxes(-1, -2).conj()


def invariants(harness, args, results):
    """For a decomposition, what it reconstructs, since the factors are not unique."""
    group = harness.group_name
    if group == "svd" and len(results) == 3:
        s, u, vh = sorted(results[:2], key=np.ndim) + results[2:]
        k = s.shape[-1]
        return [s, u[..., :k] * s[..., None, :] @ vh[..., :k, :], adjoint(u) @ u, vh @ adjoint(vh)]
    if group == "eigh":
        v, w = results
        return [w, v * w[..., None, :] @ adjoint(v), adjoint(v) @ v]
    if group == "eig":
        w, *vectors = results
        found = [np.sort(w.real), np.sort(w.imag), *(np.linalg.norm(v, axis=-2) for v in vectors)]
        if harness.params["compute_left_eigenvectors"]:
            found.append(adjoint(args[0]) @ vectors[0] - vectors[0] * w.conj()[..., None, :])
        if harness.params["compute_right_eigenvectors"]:
            found.append(args[0] @ vectors[-1] - vectors[-1] * w[..., None, :])
        return found
    return results


def check(name):
    """The outcome, which is "pass", "error", "wrong" or "jax fails", and its details."""
    harness = harnesses()[name]
    is_wide = np.dtype(harness.dtype or "f4").name.endswith(("t64", "x128"))
    with jax.enable_x64(is_wide), warnings.catch_warnings(action="ignore"):
        args = harness.dyn_args_maker(np.random.RandomState(zlib.crc32(name.encode())))
        try:
            expected = jax.tree.map(as_numpy, jax.jit(harness.dyn_fun)(*args))
        except Exception as error:
            return "jax fails", str(error)[:200]
        try:
            actual = ij.export(harness.dyn_fun, *args).load()(*args)
        except ij.Error as error:
            return "error", str(error)
    ours, theirs = (invariants(harness, args, jax.tree.leaves(r)) for r in (actual, expected))
    for a, b in zip(ours, theirs, strict=True):
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return "wrong", f"{a.dtype}{a.shape}, expected {b.dtype}{b.shape}"
        if difference := describe_difference(a, b, None, None):
            return "wrong", difference
    return "pass", ""


def as_numpy(x):
    is_key = jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(x) if is_key else x)


def work(names, record):
    """Checks names in a child process, which is replaced when it dies or hangs."""
    child = None
    for name in names:
        child = child or subprocess.Popen(
            [sys.executable, __file__, "--child"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        print(name, file=child.stdin, flush=True)
        answered = select.select([child.stdout], [], [], SECONDS_PER_HARNESS)[0]
        if answered and (line := child.stdout.readline()):
            record(name, *json.loads(line))
        else:
            child.kill()
            record(name, "crash", f"exit status {child.wait()}")
            child = None
    if child:
        child.communicate()


def run(names, path):
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    lines = [line for line in lines if line.endswith("\n")]  # A kill may have cut the last one.
    results = {name: (outcome, details) for name, outcome, details in map(json.loads, lines)}
    os.truncate(path, len("".join(lines))) if path.exists() else path.parent.mkdir(exist_ok=True)

    def record(name, outcome, details):
        results[name] = outcome, details
        with path.open("a") as file:
            file.write(json.dumps([name, outcome, details]) + "\n")

    todo = iter(
        [name for name in names if results.get(name, ("",))[0] not in ("pass", "jax fails")]
    )
    threads = [
        threading.Thread(target=work, args=(todo, record), daemon=True)
        for _ in range(os.cpu_count())
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return {name: results[name] for name in names}


def write_docs(results):
    groups = collections.defaultdict(list)
    for name, (outcome, _) in results.items():
        if outcome != "jax fails":
            groups[harnesses()[name].group_name].append(outcome == "pass")
    rows = [
        f"| `{group}` | {'yes' if all(passed) else 'partly' if any(passed) else 'no'} "
        f"| {sum(passed)} of {len(passed)} |"
        for group, passed in sorted(groups.items())
    ]
    count, passes = sum(map(len, groups.values())), sum(map(sum, groups.values()))
    (ROOT / "docs/primitives.md").write_text(
        "# Primitives\n\n"
        f"Generated by `make harnesses`, for the target `host`. JAX {jax.__version__} has "
        f"{len(harnesses()):,} tests of its\nprimitives for CPUs. Of {count:,} of them, "
        f"which cover every group, {passes:,} pass.\n"
        "[Correctness](correctness.md) has the method, and what cannot be compiled.\n\n"
        "| Primitive | Supported | Tests passed |\n|---|---|---|\n" + "\n".join(rows) + "\n"
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--sample", type=int, help="how many to run (default: all)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="a pattern for their names")
    parser.add_argument(
        "--results", type=Path, default=ROOT / f"build/harnesses-{jax.__version__}.jsonl"
    )
    parser.add_argument("--write-docs", action="store_true")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        for line in sys.stdin:
            print(json.dumps(check(line.strip())), flush=True)
        return 0
    names = [name for name in sample(options.sample, options.seed) if re.search(options.only, name)]
    results = run(names, options.results)
    for name, (outcome, details) in sorted(results.items()):
        if outcome != "pass":
            print(f"{outcome}: {name}\n  {details}")
    outcomes = collections.Counter(outcome for outcome, _ in results.values())
    print(dict(outcomes))
    if options.write_docs:
        write_docs(results)
    return int(bool(outcomes["wrong"] or outcomes["crash"]))


if __name__ == "__main__":
    sys.exit(main())
