"""Powers of two and their logarithms, for float32 vectors. The C library's take one number at a time."""

import math
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from wsvd_cli.engine.jit import helper
from wsvd_cli.engine.simd.vectors import as_float, recast


def _coefficients(function: Any, degree: int, low: float, high: float) -> tuple[np.float32, ...]:
    fitted = Chebyshev.interpolate(function, degree, domain=[low, high]).convert(kind=Polynomial)
    return tuple(np.float32(value) for value in fitted.coef[::-1])


_EXP = _coefficients(np.exp2, 5, -0.5, 0.5)
_LOG = _coefficients(lambda x: 2 * np.arctanh(x**0.5) / x**0.5 / math.log(2), 3, 0, (3 - 8**0.5) ** 2)
_MANTISSA = 23  # bits
_ROUNDER = 1.5 * 2**_MANTISSA  # adding it leaves the nearest whole number in the low bits
_ONE, _ROOT_HALF = (int(np.float32(value).view(np.int32)) for value in (1, 0.5**0.5))


@helper
def exp2(x: Any) -> Any:
    """2ˣ for |x| < 126, as 2ⁿ times a polynomial."""
    whole = x + _ROUNDER
    r = x - (whole - _ROUNDER)
    series = ((((_EXP[0] * r + _EXP[1]) * r + _EXP[2]) * r + _EXP[3]) * r + _EXP[4]) * r + _EXP[5]
    return recast(recast(series, np.int32) + (recast(whole, np.int32) << _MANTISSA), np.float32)


@helper
def octave(x: Any) -> tuple[Any, Any]:
    """n and 2⁻ⁿ, such that 2⁻ⁿx lies between √½ and √2."""
    n = (recast(x, np.int32) - _ROOT_HALF) >> _MANTISSA
    return as_float(n), recast(_ONE - (n << _MANTISSA), np.float32)


@helper
def log2_1p(r: Any) -> Any:
    """log₂(1 + r), for 1 + r between √½ and √2."""
    t = r / (r + 2)
    square = t * t
    return (((_LOG[0] * square + _LOG[1]) * square + _LOG[2]) * square + _LOG[3]) * t
