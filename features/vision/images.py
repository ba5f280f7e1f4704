"""Finding and decoding the image of each viewpoint."""

import io
import math
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import open_member
from wayword.features.support.locations import is_remote

SKYBOXES = "matterport_skybox_images"
SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff")
MAX_IMAGE_BYTES = 256 << 20

Kind = Literal["strip", "faces", "equirectangular", "frame"]
Pixels = NDArray[np.uint8]


class Camera(NamedTuple):
    """The views that are rendered. The defaults are the simulator's."""

    width: int = 640
    height: int = 480
    vfov: float = 60
    """Degrees."""

    @property
    def focal(self) -> float:
        """Pixels."""
        return self.height / 2 / math.tan(math.radians(self.vfov) / 2)


class ImageFile(NamedTuple):
    path: Path
    member: str | None = None
    """Its name inside ``path``, if that is a zip."""
    stamp: float = 0
    """When that zip was last changed."""

    def __str__(self) -> str:
        return f"{self.path}:{self.member}" if self.member else str(self.path)

    def read(self) -> bytes:
        if self.member is None:
            with self.path.open("rb") as stream:
                return stream.read(MAX_IMAGE_BYTES + 1)
        with open_member(_archive(self.path, self.stamp), self.member, self.path) as member:
            return member.read(MAX_IMAGE_BYTES + 1)


@lru_cache(maxsize=1)
def _archive(path: Path, stamp: float) -> zipfile.ZipFile:
    """Keep a scan's zip open, or its directory would be read again for each face."""
    return zipfile.ZipFile(path.open("rb") if is_remote(path) else path)


def _decode(file: ImageFile, aspect: float, shape: str, most_height: int) -> Pixels:
    """Return RGB (height, width, 3), reduced by area averaging if it is past ``most_height``."""
    from PIL import Image, ImageOps

    try:
        data = file.read()
        if len(data) > MAX_IMAGE_BYTES:
            raise WaywordError(
                f"{file} is past the limit of {MAX_IMAGE_BYTES >> 20} MiB. Reduce it."
            )
        opened = Image.open(io.BytesIO(data), formats=("JPEG", "PNG", "WEBP", "TIFF"))
        if opened.mode.startswith(("I", "F")):
            raise WaywordError(f"{file} has more than 8 bits of grey. Save it as 8-bit colour.")
        image = ImageOps.exif_transpose(opened).convert("RGB")
    except (
        OSError,
        ValueError,
        SyntaxError,
        EOFError,
        zlib.error,
        zipfile.BadZipFile,
        Image.DecompressionBombError,
    ) as error:
        raise WaywordError(
            f"{file} is not a whole JPEG, PNG, WebP or TIFF image ({error}). Download or copy it "
            "again."
        ) from None
    # Cameras round a panorama's height, so it may be a pixel off.
    if abs(image.width / aspect - image.height) >= 1:
        raise WaywordError(f"{file} is {image.width} x {image.height}, and must be {shape}.")
    if image.height > most_height:
        image = image.resize((round(aspect * most_height), most_height), Image.Resampling.BOX)
    return np.array(image)


@dataclass(frozen=True)
class Picture:
    """The files of one viewpoint."""

    kind: Kind
    files: tuple[ImageFile, ...]

    def load(self, camera: Camera) -> Pixels:
        """Return RGB (height, width, 3). Six faces come as a strip, side by side."""
        # The simulator reduces faces to 512 pixels, for views of focal length 416.
        face = max(512, round(512 * camera.focal / Camera().focal))
        if self.kind == "frame":
            shape = f"shaped as [images] is, {camera.width} x {camera.height}"
            frame = _decode(self.files[0], camera.width / camera.height, shape, camera.height)
            if len(frame) < camera.height:
                raise WaywordError(
                    f"{self.files[0]} is smaller than {camera.width} x {camera.height}."
                )
            return frame
        if self.kind == "equirectangular":
            return _decode(
                self.files[0], 2, "a full panorama, twice as wide as it is high", 3 * face
            )
        if self.kind == "strip":
            return _decode(self.files[0], 6, "six square faces side by side", face)
        faces = [_decode(file, 1, "square", face) for file in self.files]
        usual = sorted(map(len, faces))[2]
        for file, pixels in zip(self.files, faces, strict=True):
            if len(pixels) != usual:
                raise WaywordError(
                    f"{file} is not the size of the viewpoint's other faces. Replace it."
                )
        return np.concatenate(faces, axis=1)


def _index(root: Path, scan: str) -> dict[str, list[ImageFile]]:
    """List a scan's images by their lower-case names, without the ending."""
    home = root / scan
    found: dict[str, list[ImageFile]] = {}
    places: list[Iterable[ImageFile]] = []
    # The second is what unpacking Matterport's zip in place gives.
    for folder in (home / SKYBOXES, home / scan / SKYBOXES, home if home.is_dir() else root):
        places.append(map(ImageFile, sorted(folder.iterdir())) if folder.is_dir() else ())
    if (archive := home / f"{SKYBOXES}.zip").is_file():
        try:
            stamp = archive.stat().st_mtime
            with archive.open("rb") as stream, zipfile.ZipFile(stream) as opened:
                places.append([ImageFile(archive, name, stamp) for name in opened.namelist()])
        except zipfile.BadZipFile:
            raise WaywordError(
                f"{archive} is a damaged or incomplete archive. Download it again."
            ) from None
    for place in places:
        here: dict[str, list[ImageFile]] = {}
        for file in place:
            if (name := Path(file.member or file.path.name)).suffix.lower() in SUFFIXES:
                here.setdefault(name.stem.lower(), []).append(file)
        found = here | found
    return found


def _picture(viewpoint: str, index: Mapping[str, list[ImageFile]]) -> Picture | str:
    """Return a viewpoint's picture, or else the name of a file that it lacks."""
    faces = [f"{viewpoint}_skybox{face}_sami" for face in range(6)]
    layouts: dict[Kind, list[str]] = {
        "strip": [f"{viewpoint}_skybox_small"],
        "faces": faces,
        "equirectangular": [viewpoint],
    }
    for kind, names in layouts.items():
        if all(name.lower() in index for name in names):
            choices = [index[name.lower()] for name in names]
            if several := next((files for files in choices if len(files) > 1), None):
                raise WaywordError(
                    f"Viewpoint {viewpoint} has several images: {listing(several)}. Keep one."
                )
            return Picture(kind, tuple(files[0] for files in choices))
    if any(name.endswith("_sami") for name in index):
        return next(name for name in faces if name.lower() not in index) + ".jpg"
    if any(name.endswith("_skybox_small") for name in index):
        return f"{viewpoint}_skybox_small.jpg"
    return f"{viewpoint}.jpg"


def find_pictures(
    root: Path,
    scan: str,
    viewpoints: Sequence[str],
    other_fix: str = "choose the scans to build with graphs.scans",
) -> dict[str, Picture]:
    """Find each viewpoint's strip, six faces or equirectangular panorama, in that order."""
    index = _index(root, scan)
    found = {viewpoint: _picture(viewpoint, index) for viewpoint in viewpoints}
    if missing := [name for name in found.values() if isinstance(name, str)]:
        raise WaywordError(
            f"Scan {scan} under {root} lacks the images of {len(missing):,} viewpoints: "
            f"{listing(missing, 5)}. Add them, or {other_fix}."
        )
    return {
        viewpoint: picture for viewpoint, picture in found.items() if isinstance(picture, Picture)
    }
