"""Converts between float32 and the bits of 8-bit floats, which no CPU has instructions for.

No step makes a subnormal float32, since the workers may flush those to zero.
"""

from typing import NamedTuple

import numpy as np

from iree.jax.compiler.kernels.values import Number, Value, apply, bitcast, convert, where

BITS = np.dtype(np.uint8)
_FLOAT32, _WORD = np.dtype(np.float32), np.dtype(np.uint32)
_SIGN = 0x80
_INFINITY, _NAN = 0x7F800000, 0x7FC00000


class Format(NamedTuple):
    """An 8-bit float's encoding. `largest` and `nan` are bits.

    What is too large becomes the code after `largest`. A format whose NaN has the bits of a
    negative zero has no such zero.
    """

    mantissa: int
    bias: int
    largest: int
    nan: int

    def decoded(self, stored: Value) -> Value:
        bits = convert(stored, _WORD)
        code = bits & (_SIGN - 1)
        small = bitcast(convert(bitcast(code, np.dtype(np.int32)), _FLOAT32) * self._least, _WORD)
        wide = where(code < 2**self.mantissa, small, (code + self._rebias) * self._unit)
        if self.nan == _SIGN:
            wide = where(bits == _SIGN, _NAN, wide)
        else:
            wide = where(code > self.largest, _NAN, wide)
            if self.nan != self.largest + 1:
                wide = where(code == self.largest + 1, _INFINITY, wide)
        return bitcast(wide | (bits & _SIGN) * 2**24, _FLOAT32)

    def encoded(self, x: Value) -> Number:
        """The bits of the nearest number, or of two equally near the even one."""
        bits, unit = bitcast(abs(x), _WORD), self._unit
        code = (bits + (unit // 2 - 1) + (bits // unit & 1)) // unit - self._rebias
        # In a sum with this number, the last place is that of the format's subnormal numbers.
        anchor = np.float32(self._least * 2**23)
        small = bitcast(abs(x) + anchor, _WORD) - int(anchor.view(_WORD))
        code = where(abs(x) < 2.0 ** (1 - self.bias), small, code)
        code = where(code > self.largest, self.largest + 1, code)
        code = where(apply("unordered", x, x), self.nan, code)
        signed = code | (bitcast(x, _WORD) // 2**24 & _SIGN)
        return convert(where(code == 0, code, signed) if self.nan == _SIGN else signed, BITS)

    @property
    def _least(self) -> float:
        return 2.0 ** (1 - self.bias - self.mantissa)

    @property
    def _unit(self) -> int:
        """Its last place, in the bits of a float32."""
        return 1 << (23 - self.mantissa)

    @property
    def _rebias(self) -> int:
        return (127 - self.bias) << self.mantissa


FORMATS = {
    "float8_e4m3fn": Format(mantissa=3, bias=7, largest=0x7E, nan=0x7F),
    "float8_e4m3fnuz": Format(mantissa=3, bias=8, largest=0x7F, nan=0x80),
    "float8_e5m2": Format(mantissa=2, bias=15, largest=0x7B, nan=0x7E),
    "float8_e5m2fnuz": Format(mantissa=2, bias=16, largest=0x7F, nan=0x80),
}
