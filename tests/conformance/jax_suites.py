"""Runs JAX's own test suites on the backend, from the `tests` folder of the installed release.

    python tests/conformance/jax_suites.py FOLDER [--sample N] [--only REGEX]

A parameterized test runs with one of its cases. Running the command again continues the run.
"""

import argparse
import collections
import importlib
import os
import random
import re
import sys
import unittest
from pathlib import Path

import resumable

SUITES = ["lax_test", "lax_numpy_test", "lax_control_flow_test", "linalg_test", "random_test"]
ROOT = Path(__file__).parents[2]


def tests_in(suite):
    for item in suite:
        yield from tests_in(item) if isinstance(item, unittest.TestSuite) else [item]


def tests_of(suite):
    loaded = unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(suite))
    return {unittest.TestCase.id(test): test for test in tests_in(loaded)}


def sample(suite, count):
    names = sorted(tests_of(suite))
    random.Random(0).shuffle(names)
    return names[:count]


def check(name):
    """The outcome, which is "pass", "skip", "refused" or "fail", and its details."""
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromName(name).run(result)
    for _, trace in result.errors + result.failures:
        return "refused" if "IREE cannot compile `" in trace else "fail", trace[-3000:]
    return ("skip", result.skipped[0][1]) if result.skipped else ("pass", "")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder")
    parser.add_argument("--sample", type=int, help="how many of each suite (default: all)")
    parser.add_argument("--only", default="", help="a pattern for their names")
    parser.add_argument("--results", type=Path, default=ROOT / "build/jax-suites.jsonl")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    # The suites parse the command line too.
    sys.path[:0], sys.argv[1:] = [options.folder], []
    os.environ |= {"JAX_PLATFORMS": "iree,cpu", "JAX_NUM_GENERATED_CASES": "1"}
    # Tests for the CPU alone apply to the backend too.
    importlib.import_module("jax._src.test_util")._get_device_tags = lambda: {"iree", "cpu"}
    if options.child:
        return resumable.serve(check)
    ranks = {name: i for suite in SUITES for i, name in enumerate(sample(suite, options.sample))}
    names = [name for name in sorted(ranks, key=ranks.get) if re.search(options.only, name)]
    child = [__file__, options.folder, "--child"]
    results = resumable.run(names, options.results, child, ("pass", "skip"))
    counts = collections.defaultdict(collections.Counter)
    for name, (outcome, details) in sorted(results.items()):
        counts[name.partition(".")[0]][outcome] += 1
        if outcome not in ("pass", "skip"):
            print(f"{outcome}: {name}\n  {details.strip().splitlines()[-1]}")
    for suite, outcomes in counts.items():
        print(suite, dict(outcomes))
    return int(any(outcomes["fail"] or outcomes["crash"] for outcomes in counts.values()))


if __name__ == "__main__":
    sys.exit(main())
