"""Calls a program on a GPU, where each has a module of its own."""

import functools
from collections.abc import Callable

from iree.jax.backend import callbacks, storage
from iree.jax.backend.built import GpuCode
from iree.jax.backend.incoming import Incoming
from iree.jax.backend.storage import Storage
from iree.jax.runtime import interrupts, weights
from iree.jax.runtime.binding import rt
from iree.jax.runtime.calls import invoker
from iree.jax.runtime.contexts import load_code
from iree.jax.runtime.uploads import parameters_module


class GpuModule:
    def __init__(self, built: GpuCode, program: Incoming) -> None:
        self._passed, self._returned = program.passed, program.returned
        self._result_count = len(program.results)
        self._device = device = storage.gpu()
        self._modules = [rt.create_hal_module(device.instance, device.hal)]
        if built.weights:
            self._weights = weights.IndexInMemory(built.weights)
            self._modules.append(parameters_module(self._weights, device))
        if program.callbacks:
            self._modules.append(callbacks.as_module(program.callbacks))
        module, self._code = load_code(built.code)
        self._modules.append(module)

    def new_caller(self) -> Callable[[list[Storage]], list[Storage]]:
        """It takes one call at a time. Its arguments and results include those without bytes."""
        device, module = self._device, self._modules[-1]
        device.bind_thread()
        context = rt.VmContext(device.instance, self._modules)
        flags = interrupts.Flags(context, module, device)
        invoke = invoker(context, flags, module.lookup_function("main"), device.has_workers)
        return functools.partial(self._call, invoke)

    def _call(self, invoke: interrupts.Invoke, storages: list[Storage]) -> list[Storage]:
        self._device.bind_thread()
        inputs = rt.VmVariantList(len(self._passed))
        for index in self._passed:
            inputs.push_ref(storages[index])
        invoke(inputs, outputs := rt.VmVariantList(len(self._returned)))
        results = [None] * self._result_count
        for position, index in enumerate(self._returned):
            results[index] = outputs.get_as_ref(position)
        return results
