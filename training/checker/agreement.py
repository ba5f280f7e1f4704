"""How well a checker's flags agree with labels."""

import numpy as np
from numpy.typing import NDArray


def macro_f1(flagged: NDArray[np.bool_], wrong: NDArray[np.bool_]) -> float:
    """Return the mean of the F1 of finding wrong items and the F1 of finding right ones."""
    mistakes = (flagged != wrong).sum()
    hits = (flagged & wrong).sum(), (~flagged & ~wrong).sum()
    return float(np.mean([2 * hit / max(1, 2 * hit + mistakes) for hit in hits]))
