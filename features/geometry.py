"""The Matterport3D simulator's angles and its 36 views.

Angles are radians. Heading 0 looks along +y and grows clockwise seen from above, so a right turn
is positive. Elevation is positive upwards. View index = 12 x row + column, where a column's
heading is 30 degrees x column and rows 0, 1 and 2 look 30 degrees down, level and 30 degrees up.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

COLUMNS = 12
ROWS = 3
VIEWS = COLUMNS * ROWS
STEP = np.pi / 6

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


def bearing(offset: ArrayLike) -> tuple[Floats, Floats]:
    """Return heading in [0, 2 pi) and elevation of displacements (..., 3)."""
    dx, dy, dz = np.moveaxis(np.asarray(offset, dtype=np.float64), -1, 0)
    return np.arctan2(dx, dy) % (2 * np.pi), np.arctan2(dz, np.hypot(dx, dy))


def snap(heading: ArrayLike, elevation: ArrayLike = 0.0) -> Ints:
    """Return the view that an orientation snaps to. Half-way headings go up, as in C's lround."""
    steps = np.asarray(heading, dtype=np.float64) % (2 * np.pi) / STEP
    column = (np.floor(steps) + (steps % 1 >= 0.5)).astype(np.int64) % COLUMNS
    pitch = np.asarray(elevation, dtype=np.float64)
    row = 1 + (pitch > STEP / 2).astype(np.int64) - (pitch < -STEP / 2)
    return np.asarray(COLUMNS * row + column, dtype=np.int64)


def view_angles(view: ArrayLike) -> tuple[Floats, Floats]:
    """Return heading and elevation of the centres of views."""
    row, column = np.divmod(view, COLUMNS)
    return column * STEP, (row - 1) * STEP


def wrap(angle: ArrayLike) -> Floats:
    """Reduce angles to [-pi, pi)."""
    return (np.asarray(angle, dtype=np.float64) + np.pi) % (2 * np.pi) - np.pi


def angle_features(heading: ArrayLike, elevation: ArrayLike) -> NDArray[np.float32]:
    """Return (..., 4): sin and cos of heading, then of elevation."""
    h, e = np.broadcast_arrays(heading, elevation)
    return np.stack([np.sin(h), np.cos(h), np.sin(e), np.cos(e)], axis=-1).astype(np.float32)


def adjacent_views() -> NDArray[np.bool_]:
    """Return (36, 36): each view's 3 x 3 block, wrapping in heading and clipped in elevation."""
    row, column = np.divmod(np.arange(VIEWS), COLUMNS)
    across = (column[:, None] - column) % COLUMNS
    return np.asarray((abs(row[:, None] - row) <= 1) & np.isin(across, (0, 1, COLUMNS - 1)))
