"""Object detectors. Each maps 8-bit RGB views (n, 3, height, width) to what it finds in each."""

from typing import NamedTuple


class DetectedBox(NamedTuple):
    label: str
    score: float
    box: list[float]
    """x1, y1, x2, y2, in the view's pixels."""
