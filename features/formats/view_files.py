"""Importing view features from the field's base64 TSV or HDF5, in one streaming pass."""

import binascii
import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wayword.features.formats.number_types import true_type
from wayword.features.geometry import VIEWS
from wayword.features.navgraph import STREETS
from wayword.features.store.partitions import Meta
from wayword.features.store.views import Halves, to_half, write_views
from wayword.features.support.errors import WaywordError
from wayword.features.support.files import decode, fingerprint, read_lines, starts_with
from wayword.features.support.locations import local_copies
from wayword.features.support.progress import progress

MAX_WIDTH = 65_536
CAMERA_FIELDS = ("image_w", "image_h", "vfov")
_SAMPLE_VALUES = 1 << 16
_MAX_LINE = VIEWS * MAX_WIDTH * 16 // 3 + 4096


class Panorama(NamedTuple):
    where: str
    scan: str
    viewpoint: str
    features: np.ndarray
    """(36, width)"""
    camera: list[float] | None
    """Image width, height and vertical field of view, if the file gives them."""


def _camera(values: Iterable[Any]) -> list[float] | None:
    try:
        return [int(n) if n.is_integer() else n for n in map(float, values)]
    except (TypeError, ValueError):
        return None


def _tsv_rows(path: Path) -> Iterator[Panorama]:
    """Stream rows of ``scanId, viewpointId, image_w, image_h, vfov, features``."""
    for number, line in read_lines(path, _MAX_LINE):
        cells = [cell.strip(b'" ') for cell in line.split(b"\t", 5)]
        if cells[0].lower() == b"scanid":
            continue
        where = f"{path}, line {number}"
        if len(cells) > 1:
            where += f" (viewpoint {decode(cells[1][:80], where)})"
        fix = "If it is the last row, the file was cut short: download or write it again."
        if number == 1:
            fix = "If it is a title, remove it. Otherwise download or write the file again."
        if len(cells) < 6:
            raise WaywordError(
                f"{where}: found {len(cells)} of the 6 tab-separated columns scanId, viewpointId, "
                f"image_w, image_h, vfov and features. {fix}"
            )
        try:
            data = binascii.a2b_base64(cells[5].rstrip(), strict_mode=True)
        except binascii.Error as error:
            raise WaywordError(f"{where}: the features are not base64 ({error}). {fix}") from None
        if not data or len(data) % (4 * VIEWS):
            raise WaywordError(f"{where}: {len(data):,} bytes are not 36 rows of float32. {fix}")
        features = np.frombuffer(data, "<f4").reshape(VIEWS, -1)
        yield Panorama(
            where, decode(cells[0], where), decode(cells[1], where), features, _camera(cells[2:5])
        )


def _read_tsv(path: Path) -> Iterator[Panorama]:
    """Stream a TSV whose first rows confirm that its numbers are float32. It does not say so."""
    rows, first = _tsv_rows(path), []
    for row in rows:
        first.append(row)
        if len(first) * row.features.size >= _SAMPLE_VALUES:
            break
    if first and (other := true_type(np.concatenate([row.features.ravel() for row in first]))):
        raise WaywordError(
            f"{path} holds {other} numbers, and a TSV of features must hold float32. Write it "
            "again with features.astype(numpy.float32), or as HDF5, which records the type."
        )
    yield from first
    yield from rows


def _hdf5_panorama(file: Any, key: str, where: str) -> Panorama:
    import h5py

    # A link or a virtual dataset reads other files, which the store's fingerprint does not cover.
    entry = file[key] if isinstance(file.get(key, getlink=True), h5py.HardLink) else None
    own = isinstance(entry, h5py.Dataset) and not (entry.is_virtual or entry.external)
    shape = entry.shape if entry is not None and own and entry.dtype.kind in "fiu" else None
    if (
        entry is None
        or not shape
        or len(shape) != 2
        or shape[0] != VIEWS
        or not 0 < shape[1] <= MAX_WIDTH
    ):
        raise WaywordError(
            f"{where} must be a dataset of numbers in this file, shaped (36, width), not {shape}."
        )
    # HDF5 reads what was never written as zeros.
    chunks = np.prod(-(-np.array(shape) // entry.chunks)) if entry.chunks else 0
    if not entry.id.get_storage_size() or (chunks and entry.id.get_num_chunks() < chunks):
        raise WaywordError(f"{where} was created and not filled. Extract its features again.")
    # A street panorama's id may hold underscores, as a scan's name may.
    scan, _, viewpoint = (
        key.partition("_") if key.startswith(f"{STREETS}_") else key.rpartition("_")
    )
    named = [entry.attrs.get(name) for name in ("scanId", "viewpointId")]
    if all(isinstance(name, str) for name in named) and "_".join(named) == key:
        scan, viewpoint = named
    if not scan:
        raise WaywordError(f"{where}: a dataset's name must be <scan>_<viewpoint>.")
    return Panorama(where, scan, viewpoint, entry[()], _camera(map(entry.attrs.get, CAMERA_FIELDS)))


def _read_hdf5(path: Path) -> Iterator[Panorama]:
    import h5py

    try:
        with local_copies(path) as (local,), h5py.File(local, "r") as file:
            for key in file:
                yield _hdf5_panorama(file, key, f"{path}, dataset {key}")
    except (OSError, KeyError, RuntimeError) as error:
        raise WaywordError(
            f"{path} is not a whole, unpacked HDF5 file ({error}). Unpack or download it again."
        ) from None


def read_view_file(path: Path) -> Iterator[Panorama]:
    """Stream a TSV, or an HDF5 file that has a (36, width) dataset for each <scan>_<viewpoint>."""
    return _read_hdf5(path) if starts_with(path, b"\x89HDF") else _read_tsv(path)


@dataclass
class SpooledViews:
    """One scan's rows in a scratch file, in the order that they came."""

    file: Path
    shape: tuple[int, ...]
    meta: Meta
    digests: dict[str, str] = field(default_factory=dict)

    @property
    def digest(self) -> str:
        """Of the scan's features, whatever the order of its rows."""
        return fingerprint(self.digests, self.meta)

    def _rows(self, names: Iterable[str]) -> Iterator[Halves]:
        place = {name: i for i, name in enumerate(self.digests)}
        size = 2 * int(np.prod(self.shape))
        with self.file.open("rb") as stream:
            for name in names:
                stream.seek(place[name] * size)
                yield np.frombuffer(stream.read(size), np.float16).reshape(self.shape)

    def write(self, folder: Path) -> Meta:
        names = sorted(self.digests)
        return write_views(folder, names, self._rows(names)) | self.meta


def spool_views(
    panoramas: Iterable[Panorama], columns: tuple[int, int] | None, scratch: Path
) -> dict[str, SpooledViews]:
    """Split panoramas by scan, keeping the half-open range of ``columns``."""
    scans: dict[str, SpooledViews] = {}
    width = None
    for where, scan, viewpoint, features, camera in progress(
        "views", unit="row", iterable=panoramas
    ):
        width = width or features.shape[1]
        if features.shape[1] != width:
            raise WaywordError(
                f"{where}: the features are {features.shape[1]:,} wide, and those before are "
                f"{width:,}. The row is cut short, or comes from another model."
            )
        first, end = columns or (0, width)
        if end > width:
            raise WaywordError(
                f"{where}: views.columns is [{first}, {end}], but the file is {width:,} wide."
            )
        halves = to_half(features[:, first:end], where)
        if scan not in scans:
            meta = {"source_width": width, "columns": [first, end], "source_camera": camera}
            scans[scan] = SpooledViews(scratch / str(len(scans)), halves.shape, meta)
        spool = scans[scan]
        digest = hashlib.sha256(halves.tobytes()).hexdigest()
        if viewpoint not in spool.digests:
            spool.digests[viewpoint] = digest
            with spool.file.open("ab") as stream:
                stream.write(halves.tobytes())
        elif spool.digests[viewpoint] != digest:
            raise WaywordError(f"{where}: an earlier row gave it other features. Keep one.")
    return scans
