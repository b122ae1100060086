"""Places in a Program that start from the same array, or from the same Flax variable."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import safetensors.numpy
from flax import nnx

import iree.jax as ij

from c_programs import run_main
from helpers import assert_close, normal

X, W = normal(3), normal(300)
PARAMS = {"w": W}


class Networks(ij.Program):
    frozen = also_frozen = online = target = PARAMS
    moments = (W, W)

    def train(self):
        self.online["w"] = self.online["w"].at[0].add(1)
        self.moments = self.moments[0].at[0].add(2), self.moments[1].at[0].add(3)

    def sync(self):
        self.target = self.online

    def get(self):
        trees = self.frozen, self.also_frozen, self.online, self.target, self.moments
        return jnp.stack([leaf[0] for leaf in jax.tree.leaves(trees)]) - W[0]


@pytest.mark.parametrize("weights", [None, "embedded", "external"])
def test_assigning_to_one_place_changes_no_other(weights):
    networks = ij.export(Networks, weights=weights).load() if weights else Networks()
    networks.train()
    assert_close(networks.get(), np.float32([0, 0, 1, 0, 2, 3]))
    networks.sync(), networks.train()
    assert_close(networks.get(), np.float32([0, 0, 2, 1, 4, 6]))


def test_nor_does_it_in_verify_or_in_c(tmp_path):
    assert ij.verify(Networks, "train", "get", "sync", "train", "get")
    body = """
        m_t *m = m_create(NULL); float x[6];
        m_train(m); m_sync(m); m_train(m); m_get(m, x); m_destroy(m);
        for (int i = 0; i < 6; i++) printf("%.0f ", x[i]);
    """
    assert run_main(body, ij.export_c(Networks, path=tmp_path / "m")) == "0 0 2 1 4 6 "


def test_nor_does_it_from_outside():
    networks = Networks()
    networks.online = {"w": -W}
    networks.frozen = {"w": W.copy()}
    assert_close((networks.online, networks.target, networks.also_frozen), (-W, W, W))


def test_places_that_never_change_share_their_storage(tmp_path):
    class Tied(ij.Program):
        trained = embedding = head = W

        def step(self, x=ij.like(W)):
            self.trained += x
            return x * self.embedding + self.head

    ij.export(Tied, weights="external").save(tmp_path / "m")
    assert ij.inspect(tmp_path / "m").weight_bytes == 2 * W.nbytes
    assert_close(ij.load(tmp_path / "m").step(W), W * W + W)


def test_a_state_file_keeps_the_places_apart(tmp_path):
    first, second = Networks(), Networks()
    first.train()
    ij.save_state(first, tmp_path / "state")
    ij.load_state(second, tmp_path / "state")
    assert_close(second.get(), first.get())


def test_a_state_of_the_first_release_has_one_array_for_all_places(tmp_path):
    safetensors.numpy.save_file({"frozen['w']": W + 5}, tmp_path / "state")
    ij.export(Networks).save(tmp_path / "m")
    for networks in (Networks(), ij.load(tmp_path / "m")):
        ij.load_state(networks, tmp_path / "state")
        assert_close(networks.get(), np.float32([0, 0, 5, 5, 5, 5]))
    safetensors.numpy.save_file({"online['w']": W}, tmp_path / "state")
    with pytest.raises(ij.ArtifactError, match=r"lacks target\['w'\]"):
        ij.load_state(networks, tmp_path / "state")


def tied_layers():
    rngs = nnx.Rngs(0)
    first, second = nnx.Linear(3, 3, rngs=rngs), nnx.Linear(3, 3, rngs=rngs)
    second.kernel = first.kernel
    return nnx.Sequential(first, second)


def test_a_variable_that_two_layers_share_is_trained_as_one():
    def make():
        model = tied_layers()
        return model, nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)

    def train(model, optimizer, x):
        loss, grads = nnx.value_and_grad(lambda m: jnp.mean(m(x) ** 2))(model)
        optimizer.update(model, grads)
        return loss

    class Trainer(ij.Program):
        model, optimizer = make()
        last = model.layers[1]
        copy = nnx.clone(model)

        def step(self, x=ij.like(X)):
            model = self.model
            loss = train(model, self.optimizer, x)
            self.model = model
            return loss

    trainer, oracle = Trainer(), make()
    assert_close([trainer.step(X) for _ in range(3)], [train(*oracle, X) for _ in range(3)], 1e-4)
    assert_close((trainer.last, trainer.copy), (oracle[0].layers[1], tied_layers()), 1e-4)
    with pytest.raises(ij.SignatureError, match="are one Flax variable"):
        trainer.last = tied_layers().layers[0]
    trainer.last.kernel.set_value(np.eye(3))
    assert_close(trainer.model.layers[0].kernel, np.eye(3, dtype="f4"))


def test_storing_back_a_shared_variable_leaves_it_immutable():
    class Biases(ij.Program):
        model = tied_layers()

        def step(self):
            model = self.model
            model.layers[0].bias[...] += 1
            self.model = model

    assert str(ij.Program.get_mlir_module(Biases)).count("mutable") == 1


def test_assigning_takes_a_place_out_of_a_shared_variable():
    class Averaged(ij.Program):
        params = average = nnx.state(tied_layers())

        def step(self):
            self.params = jax.tree.map(lambda x: x + 1, self.params)

    averaged, start = Averaged(), nnx.state(tied_layers())
    averaged.step()
    assert_close((averaged.params, averaged.average), (jax.tree.map(lambda x: x + 1, start), start))


def test_a_variable_that_is_shared_only_until_some_call_is_refused():
    class Unclear(ij.Program):
        online = target = tied_layers()

        def train(self):
            self.online.layers[0].bias[...] += 1

        def sync(self):
            self.target = jax.tree.map(jnp.copy, self.online)

    with pytest.raises(ij.SignatureError, match=r"train\(\): online.* is changed in.*nnx.clone"):
        Unclear()
