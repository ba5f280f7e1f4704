"""The store's view features, as the TSV and HDF5 files that other trainers read."""

import base64
from collections.abc import Iterable, Iterator
from pathlib import Path

from wayword.features.formats.view_files import CAMERA_FIELDS, Panorama
from wayword.features.geometry import VIEWS
from wayword.features.store.scan_views import read_views
from wayword.features.store.snapshots import Snapshot
from wayword.features.support.errors import WaywordError
from wayword.features.support.files import publishing
from wayword.features.support.progress import progress
from wayword.features.vision.images import Camera


def _panoramas(snapshot: Snapshot) -> Iterator[Panorama]:
    for scan, partition in progress(
        "export", unit="scan", iterable=snapshot.table("views").items()
    ):
        if partition.meta["views"] != VIEWS:
            raise WaywordError(
                "These files hold 36 views of a viewpoint, and this store has single frames."
            )
        camera = (
            partition.meta.get("camera") or partition.meta.get("source_camera") or list(Camera())
        )
        for name, features in zip(*read_views(snapshot, scan), strict=True):
            yield Panorama(scan, scan, name, features.astype("<f4"), camera)


def _write_tsv(path: Path, panoramas: Iterable[Panorama]) -> None:
    with path.open("wb") as file:
        for _, scan, name, features, camera in panoramas:
            if not (scan + name).isprintable():
                raise WaywordError(
                    f"The id {scan}/{name!r} cannot be written in a TSV. Export HDF5."
                )
            labels = "\t".join([scan, name, *(f"{number:g}" for number in camera or ())])
            file.write(b"%s\t%s\n" % (labels.encode(), base64.b64encode(features.tobytes())))


def _write_hdf5(path: Path, panoramas: Iterable[Panorama]) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        for _, scan, name, features, camera in panoramas:
            if "/" in (key := f"{scan}_{name}") or key in file:
                raise WaywordError(f"{key} cannot name an HDF5 dataset of its own. Export a TSV.")
            labels = {
                "scanId": scan,
                "viewpointId": name,
                **dict(zip(CAMERA_FIELDS, camera or (), strict=True)),
            }
            file.create_dataset(key, data=features).attrs.update(labels)


def export_views(snapshot: Snapshot, out: Path) -> None:
    """Write float32 features a scan at a time, in the format that ``out``'s ending names."""
    writer = {".tsv": _write_tsv, ".hdf5": _write_hdf5, ".h5": _write_hdf5}.get(out.suffix.lower())
    if writer is None:
        raise WaywordError(f"{out} must end in .tsv, .hdf5 or .h5, which chooses its format.")
    with publishing(out) as temporary:
        writer(temporary, _panoramas(snapshot))
