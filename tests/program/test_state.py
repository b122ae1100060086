"""What reads and stores of globals mean."""

from concurrent.futures import ThreadPoolExecutor

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from jax import lax

import iree.jax as ij

from helpers import assert_close, normal

X = normal(3)
SCALAR = ij.like(np.int32(0))


def test_a_read_gives_the_value_of_its_moment():
    class Swap(ij.Program):
        a = np.float32([1, 2])
        b = np.float32([3, 4])

        def swap(self):
            before = self.a
            self.a, self.b = self.b, self.a
            return before, self.a, self.b

    swap = Swap()
    assert np.array(swap.swap()).tolist() == [[1, 2], [3, 4], [1, 2]]
    assert np.array(swap.swap()).tolist() == [[3, 4], [1, 2], [3, 4]]


def test_stores_inside_control_flow_and_other_procedures():
    class Counter(ij.Program):
        total = np.int32(0)
        step = np.int32(3)

        def add(self, n=SCALAR):
            self.total += n
            return self.total

        def add_if_positive(self, n=SCALAR):
            lax.cond(n > 0, lambda: self.add(n), lambda: n)
            return self.total

        def running(self, ns=ij.like(np.zeros(3, np.int32))):
            return lax.scan(lambda _, n: (None, self.add(n)), None, ns)[1]

        def reach(self, goal=SCALAR):
            def turn(count):
                self.add(self.step)
                return count + 1

            return lax.while_loop(lambda _: self.total < goal, turn, 0)

        def twice(self):
            bump = jax.jit(lambda: self.add(1))
            bump()
            middle = self.total
            bump()
            return middle, self.total

    counter = Counter()
    assert [counter.add_if_positive(n) for n in (5, -2, 1)] == [5, 5, 6]
    assert counter.running([1, 2, 3]).tolist() == [7, 9, 12]
    assert (counter.reach(20), counter.reach(20), counter.total) == (3, 0, 21)
    assert counter.twice() == (22, 23)


def test_a_global_that_a_loop_only_reads_is_immutable():
    class Recurrent(ij.Program):
        w = normal(3, 3)
        frozen_and_not = {"frozen": X.copy(), "count": np.int32(0)}

        def run(self, x=ij.like(X)):
            self.frozen_and_not = {**self.frozen_and_not, "count": 1}
            return lax.fori_loop(0, 4, lambda _, h: jnp.tanh(h @ self.w), x)

    text = str(ij.Program.get_mlir_module(Recurrent))
    assert text.count("mutable") == 1
    expected = X
    for _ in range(4):
        expected = np.tanh(expected @ normal(3, 3))
    assert_close(Recurrent().run(X), expected)


def test_changes_in_place_are_written_back():
    class Edits(ij.Program):
        params = {"w": np.float32(1), "layers": [{"b": np.float32(10)}]}

        def edit(self, go=ij.like(True)):
            self.params["w"] = self.params["w"] + 1
            layer = self.params["layers"][0]
            layer["b"] *= 2
            # The next read is in a branch that may not run.
            return lax.cond(go, lambda: self.params["layers"][0]["b"], lambda: -1.0)

    edits = Edits()
    assert (edits.edit(False), edits.edit(True)) == (-1, 40)
    assert edits.params == {"w": 3, "layers": [{"b": 40}]}


def test_a_change_in_place_inside_a_branch_is_refused():
    class Lost(ij.Program):
        params = {"w": np.float32(1)}

        def edit(self, x=ij.like(1.0)):
            lax.cond(x > 0, lambda: self.params.update(w=x), lambda: None)

    with pytest.raises(ij.SignatureError, match=r"edit\(\): params\['w'\] was changed in place"):
        Lost()


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (
            {"w": np.zeros(4, np.float32)},
            r"store float32\[4\] in params\['w'\], which is float32\[3\]",
        ),
        ({"w": np.zeros(3, np.int32)}, r"store int32\[3\] in params\['w'\]"),
        ({"v": X}, r"lacks params\['w'\], adds params\['v'\]"),
        ({"w": "text"}, r"the new params\['w'\] is a str"),
    ],
)
def test_a_store_that_does_not_fit_names_the_path(new, message):
    class Bad(ij.Program):
        params = {"w": X}

        def put(self):
            self.params = new

    with pytest.raises(ij.SignatureError, match=message):
        Bad()


def test_a_store_checks_mutability_and_the_name():
    class Fixed(ij.Program):
        w = ij.Program.export_global(X, initialize=True, mutable=False)

        def put(self):
            self.w += 1

    class Misspelt(ij.Program):
        def put(self):
            self.w = X

    with pytest.raises(
        ij.SignatureError, match="cannot store w: it was declared with mutable=False"
    ):
        Fixed()
    with pytest.raises(AttributeError, match="Misspelt has no global 'w'"):
        Misspelt()


def test_a_tree_that_was_assigned_can_still_be_changed():
    class Late(ij.Program):
        params = {"w": X}

        def put(self, x=ij.like(X)):
            self.params = new = {"w": x}
            new["w"] *= 2

    late = Late()
    late.put(-X)
    assert_close(late.params, -2 * X)


def test_a_change_through_an_outdated_read_is_refused():
    class Twice(ij.Program):
        params = {"w": X}

        def step(self):
            early = self.params
            self.params["w"] += 1
            later = self.params["w"]
            early["w"] += 1
            return later

    with pytest.raises(ij.SignatureError, match="through two reads at once"):
        Twice()


def test_subclasses_inherit_and_override():
    class Base(ij.Program):
        scale = np.float32(2)
        total = np.float32(0)

        def add(self, x=ij.like(1.0)):
            self.total += self._scaled(x)
            return self.total

        def get(self):
            return self.total

        def _scaled(self, x):
            return self.scale * x

    class Derived(Base):
        scale = np.float32(10)

        def add(self, x=ij.like(1.0)):
            return -super().add(x)

    derived = Derived()
    assert (derived.add(1), derived.get(), Base().add(1)) == (-10, 10, 2)


def test_python_numbers_are_constants_until_stored():
    class Numbers(ij.Program):
        repeats = 3
        steps = 0

        def step(self):
            for _ in range(self.repeats):
                self.steps += 1
            return self.steps

    numbers = Numbers()
    assert (numbers.step(), numbers.step()) == (3, 6)


DTYPES = "bool uint8 int8 uint16 uint32 float16 bfloat16 complex64 int64 uint64 float64 complex128"


@pytest.mark.parametrize("weights", ["embedded", "external"])
def test_every_dtype_as_argument_result_and_global(weights, tmp_path):
    def values(seed):
        numbers = np.random.default_rng(seed).uniform(0, 100, 9)
        arrays = {name: (numbers * (numbers > 50)).astype(name) for name in DTYPES.split()}
        arrays["uint64"] += np.uint64(2**63 + 1)
        arrays["complex128"] *= 1 + 2j
        return arrays

    with jax.enable_x64():

        class Types(ij.Program):
            fixed = values(0)
            held = values(1)
            blank = ij.Program.export_global(ij.like(values(0)))
            edited = values(3)

            def exchange(self, new=ij.like(values(2))):
                result = self.fixed, self.held, self.blank
                self.held = self.blank = new
                put = lambda old, x: lax.dynamic_update_slice(old, x[:2], (1,))  # noqa: E731
                self.edited = jax.tree.map(put, self.edited, new)
                return *result, self.edited

        ij.export(Types, weights=weights).save(tmp_path / "types.vmfb")
    module = ij.load(tmp_path / "types.vmfb")
    edited = values(3)
    for name, array in values(2).items():
        edited[name][1:3] = array[:2]
    zeros = jax.tree.map(np.zeros_like, values(0))
    assert_close(module.exchange(values(2)), (values(0), values(1), zeros, edited), 0)
    assert_close(module.exchange(values(4))[1], values(2), 0)


def test_typed_keys():
    class Dice(ij.Program):
        key = jax.random.key(7)

        def roll(self, salt=ij.like(jax.random.key(0))):
            self.key, mine = jax.random.split(self.key)
            return jax.random.bits(mine) ^ jax.random.bits(salt), self.key

    salt = jax.random.key(3)
    key, mine = jax.random.split(jax.random.key(7))
    number = jax.random.bits(mine) ^ jax.random.bits(salt)
    assert Dice().roll(salt) == (number, key)
    module = ij.export(Dice).load()
    assert_close(module.roll(jax.random.key_data(salt)), (number, jax.random.key_data(key)))
    with pytest.raises(ij.SignatureError, match="salt is a rbg key"):
        module.roll(jax.random.key(0, impl="rbg"))


class Accumulator(ij.Program):
    total = np.zeros(3, np.float32)
    scale = np.float32(1)

    def add(self, x=ij.like(X)):
        self.total += self.scale * x
        return self.total


def test_an_instance_is_exported_with_its_state():
    instance = Accumulator()
    instance.add(X)
    artifact = ij.export(instance)
    first, second = artifact.load(), artifact.load()
    assert_close((first.add(X), first.add(X), second.add(X)), (2 * X, 3 * X, 2 * X))
    assert_close(instance.total, X)


def test_an_instance_takes_assignments_before_and_after_compiling():
    instance = Accumulator()
    instance.total = X
    assert_close(instance.add(X), 2 * X)
    instance.total = -X
    assert_close(instance.add(X), 0 * X)
    with pytest.raises(ij.SignatureError, match="scale: no procedure writes it"):
        instance.scale = 2.0
    with pytest.raises(ValueError, match="read-only"):
        instance.total[0] = 1


def test_an_instance_writes_back_changes_in_place():
    class Holder(ij.Program):
        params = {"w": X}

        def double(self):
            self.params["w"] *= 2
            return self.params["w"]

    holder = Holder()
    holder.params["w"] = -X
    assert_close(holder.double(), -2 * X)
    kept = holder.params
    holder.double()
    assert_close((kept["w"], holder.params["w"]), (-2 * X, -4 * X))


def test_calls_from_threads_take_turns():
    module = ij.export(Accumulator).load()
    with ThreadPoolExecutor(8) as pool:
        seen = list(pool.map(lambda _: module.add([1, 1, 1])[0], range(2000)))
    assert sorted(seen) == list(range(1, 2001))


def test_an_nnx_model_and_optimizer_update_themselves():
    def make():
        model = nnx.Linear(3, 2, rngs=nnx.Rngs(0))
        return model, nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)

    def train(model, optimizer, x):
        loss, grads = nnx.value_and_grad(lambda m: jnp.mean(m(x) ** 2))(model)
        optimizer.update(model, grads)
        return loss

    class Trainer(ij.Program):
        model, optimizer = make()

        def step(self, x=ij.like(X)):
            return train(self.model, self.optimizer, x)

    trainer, oracle = Trainer(), make()
    assert_close([trainer.step(X) for _ in range(3)], [train(*oracle, X) for _ in range(3)], 1e-4)


def test_an_equinox_model_keeps_its_functions():
    mlp = eqx.nn.MLP(3, 2, 32, 2, key=jax.random.key(0))

    class Net(ij.Program):
        model = mlp

        def predict(self, x=ij.like(normal(5, 3))):
            return jax.vmap(self.model)(x)

    assert_close(Net().predict(normal(5, 3)), jax.vmap(mlp)(normal(5, 3)))
