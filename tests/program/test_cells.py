"""What code assigns in a `jax.Ref` or a Keras variable is the module's state."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax import lax

import iree.jax as ij

from helpers import assert_close, normal, run_python

X, SEQUENCE = normal(4, 3), normal(1, 2, 3)


@pytest.fixture(scope="module")
def keras():
    os.environ["KERAS_BACKEND"] = "jax"
    import keras

    return keras


def values(*owners):
    return [np.asarray(variable.value) for owner in owners for variable in owner.variables]


def test_a_ref_that_a_function_closes_over_is_state_and_stays_as_it_was(tmp_path):
    total, gain = jax.new_ref(jnp.ones(3)), jax.new_ref(jnp.float32(2))

    @jax.jit
    def add(row):
        total[...] += gain[...] * row

    def run(x):
        lax.scan(lambda _, row: (lax.cond(row[0] > 0, add, lambda _: None, row), None), None, x)
        return total[...]

    ij.export(run, X).save(tmp_path / "m.vmfb")
    assert [x.path for x in ij.inspect(tmp_path / "m.vmfb").state] == ["total"]
    assert ij.verify(run, X) and total[...].tolist() == [1, 1, 1]
    module = ij.load(tmp_path / "m.vmfb")
    for _ in range(3):
        assert_close(module(X), run(X))


def test_a_ref_as_an_attribute_is_shared_by_procedures_but_not_by_instances():
    class Counter(ij.Program):
        parts = {"count": jax.new_ref(jnp.int32(0)), "step": jnp.int32(2)}

        def read(self):
            return self.parts["count"][...]

        def tick(self):
            self.parts["count"][...] += self.parts["step"]

    first, second = Counter(), Counter()
    first.tick()
    assert (first.read(), first.parts["count"], second.read()) == (2, 2, 0)
    second.parts = {"count": jax.new_ref(jnp.int32(7)), "step": 2}
    assert ij.export(second).load().read() == 7


def test_a_ref_that_cannot_be_state_is_refused():
    ref = jax.new_ref(jnp.ones(3))
    with pytest.raises(ij.Error, match="cannot share ref with Python"):
        ij.jit(lambda x: x + ref[...])(1.0)
    with pytest.raises(ij.Error, match="Ref"):
        ij.export(lambda r: r[...], ref)
    with pytest.raises(ij.Error, match="Assign it to the attribute directly"):
        ij.Program.export_global(ref, mutable=False)


def test_a_checkpoint_with_equal_frozen_leaves_can_be_assigned():
    def make(rate=0.5):
        rngs = nnx.Rngs(0)
        return nnx.Sequential(nnx.BatchNorm(3, rngs=rngs), nnx.Dropout(rate, rngs=rngs))

    class Net(ij.Program):
        model = make()

        def step(self, x=ij.like(X)):
            return self.model(x)

    net = Net()
    first = net.step(X)
    net.model = make()
    assert_close(net.step(X), first)
    with pytest.raises(ij.SignatureError, match="cannot store model"):
        net.model = make(0.25)


def lstm(keras, **options):
    layer = keras.layers.LSTM(4, **options)
    return keras.Sequential([keras.Input(SEQUENCE.shape[1:], batch_size=1), layer])


def test_a_stateful_lstm_advances_without_keras(keras, tmp_path):
    model = lstm(keras, stateful=True)
    before = values(model)
    ij.export(model, SEQUENCE).save(tmp_path / "m.vmfb")
    assert_close(values(model), before, 0)
    assert {type(x) for x in model.variables} == {type(keras.Variable(0))}
    np.save(tmp_path / "x.npy", SEQUENCE)
    code = """
        import iree.jax as ij, numpy as np
        module = ij.load("m.vmfb")
        np.save("y.npy", [module(np.load("x.npy")) for _ in range(3)])
    """
    assert run_python(code, without=["jax", "keras"], cwd=tmp_path).stderr == ""
    assert_close(np.load(tmp_path / "y.npy"), np.stack([model(SEQUENCE) for _ in range(3)]))


def test_a_seed_is_state_only_if_it_is_drawn_from(keras, tmp_path):
    ij.export(lstm(keras, dropout=0.5), SEQUENCE).save(tmp_path / "m.vmfb")
    assert ij.inspect(tmp_path / "m.vmfb").state == ()
    dropout = keras.layers.Dropout(0.5, seed=1)
    module = ij.export(lambda x: dropout(x, training=True), X).load()
    for _ in range(3):
        assert_close(module(X), dropout(X, training=True))


def test_assignments_work_in_loops_and_a_reset_reaches_other_procedures(keras):
    model = lstm(keras, stateful=True)

    class Stream(ij.Program):
        net = model

        def reset(self):
            self.net.layers[0].reset_state()

        def run(self, xs=ij.like(np.stack([SEQUENCE] * 3))):
            return lax.map(self.net, xs)

    stream, xs = Stream(), np.stack([SEQUENCE] * 3)
    expected = np.stack([model(x) for x in xs])
    assert_close(stream.run(xs), expected)
    assert_close(stream.net, [*values(model), *(x.value for x in model.layers[0].states)])
    stream.reset()
    assert_close(stream.run(xs), expected)
    model(SEQUENCE)
    stream.net = model
    assert_close(stream.run(xs)[0], model(SEQUENCE))
    with pytest.raises(ij.SignatureError, match=r"cannot store net\[0\]: no procedure writes it"):
        stream.net = lstm(keras, stateful=True)


def trainer(keras, is_built=True):
    layers = keras.layers
    hidden = layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.25, seed=0)
    model = keras.Sequential([keras.Input((3,)), *hidden, layers.Dense(1)])
    optimizer, mean = keras.optimizers.SGD(0.05, momentum=0.9), keras.metrics.Mean()
    if is_built:
        optimizer.build(model.trainable_variables)

    def loss(trainable, x):
        others = [variable.value for variable in model.non_trainable_variables]
        y, others = model.stateless_call(trainable, others, x, training=True)
        return jnp.mean((y[:, 0] - x[:, 0]) ** 2), others

    def step(x):
        trainable = [variable.value for variable in model.trainable_variables]
        (value, others), gradients = jax.value_and_grad(loss, has_aux=True)(trainable, x)
        optimizer.apply(gradients, model.trainable_variables)
        for variable, new in zip(model.non_trainable_variables, others, strict=True):
            variable.assign(new)
        mean.update_state(value)
        return value, mean.result()

    return model, optimizer, step


def test_a_training_step_with_its_optimiser_and_a_jitted_prediction(keras, tmp_path):
    model, optimizer, step = trainer(keras)
    predict = jax.jit(lambda x: model(x))
    predict(X)

    class Trainer(ij.Program):
        net, opt = model, optimizer

        def answer(self, x=ij.like(X)):
            return predict(x)

        def train(self, x=ij.like(X)):
            return step(x)

    module = ij.export(Trainer).load()
    for _ in range(3):
        assert_close(module.train(X), step(X))
    assert_close(module.answer(X), model(X))
    ij.save_state(module, tmp_path / "state.safetensors")
    restored = Trainer()
    ij.load_state(restored, tmp_path / "state.safetensors")
    assert_close((restored.net, restored.opt), values(model, optimizer))


def test_an_optimiser_that_is_not_built_is_refused_and_left_alone(keras):
    model, optimizer, step = trainer(keras, is_built=False)
    before = values(model, optimizer)
    with pytest.raises(ij.CompileError, match="must be built first"):
        ij.export(step, X)
    assert_close(values(model, optimizer), before, 0)
    assert not optimizer.built


def test_an_assignment_under_grad_or_to_an_argument_is_refused(keras):
    model, *_ = trainer(keras)
    before = values(model)
    with pytest.raises(ij.CompileError, match="`stateless_call`"):
        ij.export(jax.grad(lambda x: model(x, training=True).sum()), X)
    with pytest.raises(ij.CompileError, match="changes net"):
        ij.export(lambda net, x: net(x, training=True), model, X)
    assert_close(values(model), before, 0)


def test_exporting_imports_no_keras():
    code = "import iree.jax as ij; ij.export(abs, 1.0); print('keras' in sys.modules)"
    assert run_python(code).stdout == "False\n"
