"""Telling from their bits that bytes which were read as float32 hold numbers of another size."""

import numpy as np
from numpy.typing import NDArray

_ENOUGH = 32
"""The fewest different values from which a spread of bits can be judged."""


def _exponents(halves: NDArray[np.uint32]) -> NDArray[np.float64]:
    """Return the share of 16-bit numbers that has each of float16's 64 signs and exponents."""
    return np.bincount(halves >> 10, minlength=64) / len(halves)


def _are_pairs_of_halves(bits: NDArray[np.uint32]) -> bool:
    """A float32's lower half is noise or zeros. In a pair, it is a number like the upper half."""
    bits = bits[bits != 0]
    # A zero beside a number makes a float32 below 1e-40, which features all but never hold.
    if np.count_nonzero(bits < 1 << 16) > len(bits) / 10:
        return True
    distinct = np.unique(bits)
    if len(distinct) < _ENOUGH:
        return False
    return bool(np.minimum(_exponents(distinct >> 16), _exponents(distinct & 0xFFFF)).sum() > 0.6)


def _are_split_doubles(values: NDArray[np.float32]) -> bool:
    """A float64 of low precision is a zero, and then a float32 near 1 whatever its size.

    One of full precision gives values beyond float16, which are refused anyway.
    """
    upper = np.abs(np.unique(values[1::2]))
    near_one = (upper == 0) | ((upper > 1 / 8) & (upper < 8))
    return bool(len(upper) >= _ENOUGH and near_one.all() and not values[::2].any())


def true_type(values: NDArray[np.float32]) -> str | None:
    """Return "16-bit" or "64-bit" if the bytes of these values (n,) hold such numbers instead."""
    if _are_pairs_of_halves(values.view("<u4")):
        return "16-bit"
    return "64-bit" if _are_split_doubles(values) else None
