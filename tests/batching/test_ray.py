"""`map_batches` and `iree-jax batch`, on a Ray of two CPUs that the tests start."""

import os
import signal

import jax.numpy as jnp
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray

import iree.jax as ij
from iree.jax.batching import columns
from iree.jax.format.arrays import ArraySpec

from helpers import assert_close, normal, run_command, run_python

pytestmark = [
    # Ray starts its workers through it.
    pytest.mark.needs("bash"),
    # Ray leaves files and processes to the collector.
    pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::FutureWarning"),
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
]

W, X = normal(6, 20), normal(103, 6, seed=1)
ROWS = ij.like(X, shape="b, _")


def layer(x):
    return jnp.tanh(x @ W)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """No worker can import JAX."""
    folder = tmp_path_factory.mktemp("without")
    (folder / "jax.py").write_text("raise ImportError('a worker has imported JAX')")
    variables = {"PYTHONPATH": str(folder)}
    ray.init("local", num_cpus=2, include_dashboard=False, runtime_env={"env_vars": variables})
    notes = [None if n % 2 else n for n in range(len(X))]
    table = pa.table({"id": np.arange(len(X)), "x": X.tolist(), "note": notes})
    yield ray.data.from_arrow([table[start : start + 10] for start in range(0, len(X), 10)])
    ray.shutdown()


def by_id(rows, *names):
    rows = sorted(rows, key=lambda row: row["id"])
    assert [row["id"] for row in rows] == list(range(len(X)))
    return [np.stack([row[name] for row in rows]) for name in names]


def test_a_static_module_is_padded_and_needs_no_shared_disk(dataset, tmp_path):
    def function(batch):
        return {"hidden": layer(batch["x"]), "next": batch["id"] + 1}

    example = {"x": X[:8], "id": np.zeros(8, np.int32)}
    ij.export(function, example, weights="external").save(path := tmp_path / "m.vmfb")
    mapped = ij.map_batches(dataset, path, batch_size=11, concurrency=2)
    for file in tmp_path.iterdir():
        file.unlink()
    rows = mapped.take_all()
    hidden, following = by_id(rows, "hidden", "next")
    assert_close(hidden, layer(X))
    assert following.tolist() == list(range(1, len(X) + 1))
    assert {type(row["note"]) for row in rows} == {int, type(None)}


def test_each_row_appears_once_though_a_worker_is_killed(dataset):
    def slowly(x):
        return jnp.where(
            jnp.sin(x[:, :1] + jnp.arange(2e6)).sum(1, keepdims=True) < 1e9, layer(x), 0
        )

    mapped = ij.map_batches(dataset, ij.export(slowly, ROWS), batch_size=4, concurrency=2)
    rows = mapped.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
    tables = [next(rest := iter(rows))]
    ours = psutil.Process().children(recursive=True)
    worker = next(x for x in ours if "(Worker)" in " ".join(x.cmdline()))
    os.kill(worker.pid, signal.SIGKILL)
    table = pa.concat_tables([*tables, *rest])
    assert_close(by_id(table.to_pylist(), "output")[0].astype("f4"), layer(X))


class Counter(ij.Program):
    count = jnp.zeros(())

    def add(self, x=ROWS):
        self.count += 1
        return x

    def total(self, x=ROWS):
        return x.sum(0)

    def read(self, y=ROWS):
        return y + self.count

    def clash(self, x=ROWS):
        return {"id": x}


def test_what_cannot_run_over_rows_is_refused_at_once(dataset):
    artifact = ij.export(Counter)
    refusals = {
        "add": "writes state",
        "total": r"result is float32\[6\], whose first axis must count the rows",
        "read": "needs a column 'y'. The dataset has: id, x, note",
        "clash": "would overwrite the column 'id'",
        "main": "has no procedure 'main'",
    }
    for procedure, message in refusals.items():
        with pytest.raises(ij.SignatureError, match=message):
            ij.map_batches(dataset, artifact, procedure=procedure)
    with pytest.raises(ij.Error, match="concurrency is 0"):
        ij.map_batches(dataset, ij.export(layer, ROWS), concurrency=0)


def test_without_ray_only_a_call_fails():
    run = run_python("from iree.jax import *; map_batches(None, 'm')", without=["ray"])
    assert "map_batches needs ray" in run.stderr and "pip install '.[ray]'" in run.stderr


CUBE = np.arange(24, dtype=np.float32).reshape(4, 3, 2)


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: pa.array(x.tolist()),
        lambda x: pa.array(x.tolist(), pa.list_(pa.large_list(pa.float32()), 3)),
        pa.FixedShapeTensorArray.from_numpy_ndarray,
        columns.written,
    ],
    ids=["lists", "fixed lists", "arrow's tensors", "ray's tensors"],
)
def test_a_column_of_any_kind_is_read(convert):
    column = convert(CUBE)
    table = pa.table({"x": pa.chunked_array([column[:3], column[3:]])})[1:]
    assert columns.read(table, "x", ArraySpec.of(CUBE)).tolist() == CUBE[1:].tolist()


@pytest.mark.parametrize(
    ("rows", "message"),
    [([[1], [2, 3]], "differ in length"), ([[1], None], "has nulls"), ([[1], [None]], "has nulls")],
)
def test_a_column_that_is_no_array_is_named(rows, message):
    with pytest.raises(ij.SignatureError, match=f"column 'x' {message}"):
        columns.read(pa.table({"x": rows}), "x", ArraySpec.of(X))


@pytest.mark.conformance
def test_the_command_keeps_the_order_and_writes_nothing_if_it_fails(tmp_path):
    ij.export(layer, X[:16]).save(tmp_path / "m.vmfb")
    (tmp_path / "in put").mkdir()
    pq.write_table(pa.table({"x": X[:50].tolist()}), tmp_path / "in put/a.parquet")
    pq.write_table(pa.table({"x": X[50:].tolist()}), tmp_path / "in put/b.parquet")
    pq.write_table(pa.table({"x": X[:, :5].tolist()}), tmp_path / "short")
    command = "batch", "m.vmfb", "-o", "out.parquet", "--address=local"
    run = run_command(*command, "in put", cwd=tmp_path, without=["jax"])
    assert run.returncode == 0 and "Wrote 103 rows" in run.stderr, run.stderr
    run = run_command(*command, "short", cwd=tmp_path)
    assert run.returncode == 1
    assert "iree-jax: main(): argument x is float64[16,5], expected float32[16,6]" in run.stderr
    found = pq.read_table(tmp_path / "out.parquet")["output"].to_pylist()
    assert_close(np.float32(found), layer(X))
