"""What weights of lower precision cost GPT-2 124M in accuracy, and save it in memory."""

import functools
import subprocess
import sys

import gpt2_contests
import numpy as np
from contest import Row, Table

_POSITIONS = 500


@functools.cache
def _top_tokens(weight_dtype: str) -> list[int]:
    (text,), module = gpt2_contests.text(1, _POSITIONS), gpt2_contests.load(1, weight_dtype)
    first = module.encode(np.resize(text[0], (1, gpt2_contests.CHUNK)), 0, [1]).argmax()
    return [first, *(module.decode(token[None]).argmax() for token in text[1:])]


def _row(weight_dtype: str) -> Row:
    command = ["time", "--format=%M", sys.executable, *gpt2_contests.generating(weight_dtype, 50)]
    kibibytes = subprocess.run(command, capture_output=True, check=True).stderr.split()[-1]
    agreement = np.equal(_top_tokens(weight_dtype), _top_tokens("float32")).mean()
    peak = f"{int(kibibytes) * 1024 / 1e6:.0f} MB"
    return Row({"Peak memory": peak, "Top tokens that are float32's": f"{agreement:.1%}"})


TABLE = Table()
for _dtype in "float32", "float16", "int8":
    TABLE.add(f"GPT-2, {_dtype} weights", _row, _dtype)
