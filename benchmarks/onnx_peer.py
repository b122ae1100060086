"""ONNX Runtime as a peer, and GPT-2 in its fused operators."""

import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax2onnx
import machine
import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

LAYERS, HEADS, HEAD_SIZE = 12, 12, 64
_FUSED = "com.microsoft"


def session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = machine.cores()
    # Its threads spin during a call, as by default, but not on into the next rival's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def converted(model: Callable[[Any], Any], x: np.ndarray) -> Callable[[Any], Any] | None:
    """The same function in ONNX Runtime, if jax2onnx can convert it."""
    try:
        loaded = session(jax2onnx.to_onnx(lambda x: model(x), [x.shape]))
    except Exception as error:  # Its plugins raise what they like.
        print(f"jax2onnx cannot convert it: {str(error)[:200]}", file=sys.stderr)
        return None
    name = loaded.get_inputs()[0].name
    return lambda x: loaded.run(None, {name: x})[0]


class Gpt2:
    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        self._session = session(_Gpt2Graph(weights).model())

    def empty_cache(self, batch: int) -> list[np.ndarray]:
        return [np.zeros((2, batch, HEADS, 0, HEAD_SIZE), np.float32)] * LAYERS

    def __call__(self, cache: Sequence[Any], tokens: np.ndarray, start: int) -> tuple[Any, Any]:
        """The last token's logits, and the longer cache."""
        feed = {"tokens": tokens, "positions": start + np.arange(tokens.shape[1], dtype=np.int32)}
        feed |= {f"past{layer}": past for layer, past in enumerate(cache)}
        logits, *longer = self._session.run(None, feed)
        return logits, longer


class _Gpt2Graph:
    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        self._constants = {**weights, "head": weights["wte.weight"].T, "last": np.array(-1)}
        self._nodes: list[onnx.NodeProto] = []
        self._names = (f"value{number}" for number in itertools.count())

    def model(self) -> onnx.ModelProto:
        tokens = self._add("Gather", "wte.weight", "tokens")
        x = self._add("Add", tokens, self._add("Gather", "wpe.weight", "positions"))
        for layer in range(LAYERS):
            x = self._block(layer, x)
        last = self._norm("ln_f", self._add("Gather", x, "last", axis=1))
        logits = self._add("MatMul", last, "head")

        describe, past = helper.make_tensor_value_info, [2, "batch", HEADS, "past", HEAD_SIZE]
        inputs = [
            describe("tokens", TensorProto.INT32, ["batch", "length"]),
            describe("positions", TensorProto.INT32, ["length"]),
            *(describe(f"past{layer}", TensorProto.FLOAT, past) for layer in range(LAYERS)),
        ]
        results = logits, *(f"present{layer}" for layer in range(LAYERS))
        outputs = [describe(name, TensorProto.FLOAT, None) for name in results]
        constants = [numpy_helper.from_array(x, name) for name, x in self._constants.items()]
        graph = helper.make_graph(self._nodes, "gpt2", inputs, outputs, constants)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(_FUSED, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)

    def _block(self, layer: int, x: str) -> str:
        attention, mlp = f"h.{layer}.attn", f"h.{layer}.mlp"
        normed = self._norm(f"h.{layer}.ln_1", x)
        given = normed, *_parameters(f"{attention}.c_attn"), "", f"past{layer}"
        mixed = self._add("Attention", *given, domain=_FUSED, num_heads=HEADS, unidirectional=1)
        self._nodes[-1].output.append(f"present{layer}")
        x = self._add("Add", x, self._dense(f"{attention}.c_proj", mixed))
        weight, bias = _parameters(f"{mlp}.c_fc")
        wide = self._add("MatMul", self._norm(f"h.{layer}.ln_2", x), weight)
        active = self._add("FastGelu", wide, bias, domain=_FUSED)
        return self._add("Add", x, self._dense(f"{mlp}.c_proj", active))

    def _dense(self, name: str, x: str) -> str:
        weight, bias = _parameters(name)
        return self._add("Add", self._add("MatMul", x, weight), bias)

    def _norm(self, name: str, x: str) -> str:
        return self._add("LayerNormalization", x, *_parameters(name), epsilon=1e-5)

    def _add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        result = next(self._names)
        self._nodes.append(helper.make_node(operator, inputs, [result], **attributes))
        return result


def _parameters(layer: str) -> tuple[str, str]:
    return f"{layer}.weight", f"{layer}.bias"
