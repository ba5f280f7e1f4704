"""View features of one scan: a Zarr array (viewpoints, views, width) of float16."""

from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, cast

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import Crc32cCodec

from wayword.features.store.partitions import HOW_TO_MEND, Meta
from wayword.features.support.errors import DamageError, WaywordError, listing
from wayword.features.support.locations import is_remote

Halves = NDArray[np.float16]

# Few, uncompressed chunks load several times faster than one for each viewpoint. That is safe
# because a partition has one writer; two writers of one chunk lose rows.
_CHUNK_ROWS = 16


def to_half(values: NDArray[np.generic], where: object) -> Halves:
    """Convert features to the store's type, refusing those that it cannot hold."""
    with np.errstate(over="ignore", invalid="ignore"):
        halves = values.astype(np.float16)
    if not _finite(halves):
        raise WaywordError(
            f"{where}: the features hold NaN, infinity or a value beyond float16's 65,504. "
            "Check that they are little-endian float32, and scale them if they are that large."
        )
    return halves


def _finite(values: Halves) -> bool:
    # Testing the exponent bits is many times faster than isfinite on float16.
    return bool((values.view(np.uint16) & 0x7FFF).max() < 0x7C00)


def write_views(folder: Path, viewpoints: Sequence[str], panoramas: Iterable[Halves]) -> Meta:
    """Write one (views, width) array for each viewpoint, holding one chunk in memory."""
    rows = iter(panoramas)
    array = None
    for start in range(0, len(viewpoints), _CHUNK_ROWS):
        block = np.stack(list(islice(rows, _CHUNK_ROWS)))
        if array is None:
            array = zarr.create_array(
                folder / "views.zarr",
                shape=(len(viewpoints), *block.shape[1:]),
                chunks=block.shape,
                dtype="float16",
                # No compression, and a checksum that every read tests.
                compressors=Crc32cCodec(),
                # An unwritten chunk reads as the fill value, with no error.
                fill_value=np.nan,
                attributes={"viewpoints": list(viewpoints)},
                dimension_names=("viewpoint", "view", "channel"),
            )
        array[start : min(start + _CHUNK_ROWS, len(viewpoints))] = block
    assert array is not None and next(rows, None) is None
    return {"viewpoints": len(viewpoints), "views": array.shape[1], "width": array.shape[2]}


def _open(folder: Path) -> Any:
    path = folder / "views.zarr"
    return zarr.open_array(str(path) if is_remote(path) else path, mode="r")


def view_ids(folder: Path) -> list[str]:
    """Return the viewpoint ids, without reading features."""
    return cast(list[str], _open(folder).attrs["viewpoints"])


def load_views(folder: Path) -> tuple[list[str], Halves]:
    """Return the viewpoint ids and their features."""
    try:
        array = _open(folder)
        viewpoints, values = array.attrs["viewpoints"], np.asarray(array[:], dtype=np.float16)
    except (KeyError, TypeError, ValueError) as error:
        raise DamageError(f"{folder} is damaged ({error}). {HOW_TO_MEND}") from None
    if not _finite(values):
        lost = [name for name, row in zip(viewpoints, values, strict=True) if not _finite(row)]
        raise DamageError(
            f"{folder} is damaged: it has no features for {listing(lost)}. {HOW_TO_MEND}"
        )
    return viewpoints, values
