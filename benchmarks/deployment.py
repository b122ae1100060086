"""A portable module beside one for this CPU, and two threads that call one module."""

import functools
import platform
from concurrent.futures import ThreadPoolExecutor

import networks
import numpy as np
from contest import Rival, Row, Table, assert_agree, in_turns, ratio
from page import duration, times

_PORTABLE = f"{platform.machine()}-linux"
_BATCH_SECONDS = 0.02


def _overlap(call: Rival) -> tuple[float, float]:
    """The seconds of a call, and the calls of two threads in a time over those of one."""
    seconds = float(np.median(in_turns({0: call}, rounds=1)[0]))

    def repeat(_: int) -> None:
        for _ in range(max(1, round(_BATCH_SECONDS / seconds))):
            call()

    with ThreadPoolExecutor(2) as pool:
        found = in_turns({n: lambda n=n: list(pool.map(repeat, range(n))) for n in (1, 2)})
    return seconds, 2 * ratio(found[1], found[2])


def _row(name: str) -> Row:
    work = networks.MODELS[name]()
    artifacts = {target: work.export(target=target) for target in ("host", _PORTABLE)}
    calls = {
        target: functools.partial(x.load(), *work.arguments) for target, x in artifacts.items()
    }
    assert_agree(calls[_PORTABLE](), calls["host"](), work.tolerance)
    found = in_turns(calls)
    seconds, gain = _overlap(functools.partial(artifacts["host"].load(threads=1), *work.arguments))
    return Row(
        {
            f"`{_PORTABLE}` over `host`": times(ratio(found["host"], found[_PORTABLE])),
            "A call with `threads=1`": duration(seconds),
            "Two callers over one": times(gain),
        }
    )


TABLE = Table()
for _name in "Control policy", "Kalman filter, 100 steps", "MLP, batch 64", "Transformer encoder":
    TABLE.add(_name, _row, _name)
