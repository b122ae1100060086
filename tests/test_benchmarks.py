"""How `make bench` keeps its figures, and writes them into the manual."""

import importlib
import json
import re

import numpy as np
import pytest

from helpers import ROOT


@pytest.fixture
def page(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("page")


def row(ratios, **cells):
    return {"cells": cells, "ratios": ratios, "software": "JAX 1"}


def test_the_pages_show_the_stored_figures(page):
    results = page.Results(**json.loads((ROOT / page.RESULTS).read_text()))
    for name in page.PAGE, page.README:
        assert page.filled(text := (ROOT / name).read_text(), results) == text
    shown = re.findall(r"<!-- bench: (\w+)", (ROOT / page.PAGE).read_text())
    assert sorted(shown) == sorted(["machine", *page.TABLES])


def test_figures_are_kept_only_on_the_same_processor(page, tmp_path):
    for name in page.PAGE, page.README, page.RESULTS:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text((ROOT / name).read_text())

    def measure(processor, table, rows):
        results = page.Results.read(processor, tmp_path)
        results.update(table, rows)
        page.write(results, tmp_path)
        return set(re.findall(r"\d00 years", (tmp_path / page.PAGE).read_text()))

    first = {"a": row({}, Time="100 years"), "b": row({}, Time="200 years")}
    assert measure("Z80", "science", first) == {"100 years", "200 years"}
    assert len(measure("Z80", "dense", {"c": row({}, Time="300 years")})) == 3
    assert measure("Z80", "science", {"a": None}) == {"100 years", "300 years"}
    assert measure("6502", "science", {"a": None, "b": row({}, Time="400 years")}) == {"400 years"}
    assert "6502" in (tmp_path / page.README).read_text()


def test_the_summary_caps_gains_and_names_losses_and_failures(page):
    rows = {
        "fast": row({page.JAX: 30, page.COMPILING: 0.5}),
        "slow": row({page.JAX: 4 / 3, "NumPy": 0.5, page.COMPILING: 8}),
        "wrong": row({}, **{page.FAILURE: "AssertionError"}),
    }
    text = page.filled(
        "<!-- bench: summary --><!-- end -->", page.Results("Z80", {"science": rows})
    )
    text = " ".join(text.split())
    assert "is 2.00x for 2 scientific programs" in text and "Compiling takes 2.00x" in text
    assert 'programs: "slow" (0.50x of NumPy).' in text and 'These fail: "wrong".' in text


@pytest.mark.parametrize("answer", [1.01, np.nan])
def test_a_wrong_answer_is_not_timed(page, answer):
    contest = importlib.import_module("contest")
    with pytest.raises(AssertionError):
        contest.Contest(lambda: answer, {page.JAX: [lambda: 1.0]}).row()
