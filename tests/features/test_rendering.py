import json
import shutil
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation
from toy import DEVICES, write_json

from wayword import WaywordError
from wayword.features.geometry import view_angles
from wayword.features.navgraph import level_pose
from wayword.features.vision.images import SKYBOXES, Camera, find_pictures
from wayword.features.vision.skybox import render_views

SMALL = Camera(24, 16)


def face_place(x, y, z):
    """The simulator's table: a face, and a place on it from -1 to 1."""
    faces = [(-y, -x, -z), (-z, -x, y), (-x, z, y), (z, x, y), (x, -z, y), (y, -x, z)]
    face = int(np.argmax([depth for depth, _, _ in faces]))
    return face, faces[face][1] / faces[face][0], faces[face][2] / faces[face][0]


def plain_render(strip, rotation, view, camera):
    heading, elevation = view_angles(view)
    forward = np.array(
        [
            np.sin(heading) * np.cos(elevation),
            np.cos(heading) * np.cos(elevation),
            np.sin(elevation),
        ]
    )
    right = np.array([np.cos(heading), -np.sin(heading), 0])
    size, image = len(strip), np.zeros((camera.height, camera.width, 3))
    for row, column in np.ndindex(image.shape[:2]):
        ray = camera.focal * forward + (column + 0.5 - camera.width / 2) * right
        ray -= (row + 0.5 - camera.height / 2) * np.cross(right, forward)
        face, u, v = face_place(*rotation.T @ ray)
        across, down = (
            np.maximum(1 - abs(np.clip((t + 1) * size / 2 - 0.5, 0, size - 1) - np.arange(size)), 0)
            for t in (u, v)
        )
        image[row, column] = np.einsum(
            "r,c,rck->k", down, across, strip[:, face * size : (face + 1) * size]
        )
    return image


@pytest.mark.parametrize("device", DEVICES)
@given(st.integers(0, 1000), st.integers(0, 35))
def test_renderer_equals_a_plain_loop(device, seed, view):
    strip = np.random.default_rng(seed).integers(0, 256, (8, 48, 3), dtype=np.uint8)
    pose = np.eye(4)
    pose[:3, :3] = Rotation.random(random_state=seed).as_matrix()
    ours = (
        render_views(strip, "strip", pose, [0, view], SMALL, torch.device(device))[1]
        .permute(1, 2, 0)
        .cpu()
        .numpy()
    )
    assert abs(ours - plain_render(strip, pose[:3, :3], view, SMALL)).max() < 0.51


def test_equirectangular_directions():
    # Red rises to the right and green downwards; blue is the same on both sides of the seam.
    column, row = np.meshgrid(np.arange(256), np.arange(128))
    panorama = np.stack([column, 2 * row, np.full_like(row, 200)], axis=2).astype(np.uint8)
    pose = level_pose((0, 0, 0), np.pi / 2)
    views = render_views(
        panorama, "equirectangular", pose, [15, 18, 12, 27, 21], Camera(25, 17), torch.device("cpu")
    )
    expected = [[127.5, 127], [191.5, 127], [63.5, 127], [127.5, 84.3], [127.5, 127]]
    np.testing.assert_allclose(views[:, :2, 8, 12], expected, atol=0.8)
    assert (views[:, 2] == 200).all()


def as_equirectangular(strip):
    longitude, latitude = np.meshgrid(
        (np.arange(3072) + 0.5) / 1536 * np.pi - np.pi,
        (np.arange(1536) + 0.5) / 1536 * np.pi - np.pi / 2,
    )
    x, y, z = (
        np.sin(longitude) * np.cos(latitude),
        np.sin(latitude),
        np.cos(longitude) * np.cos(latitude),
    )
    faces = np.array(
        [(-y, -x, -z), (-z, -x, y), (-x, z, y), (z, x, y), (x, -z, y), (y, -x, z)], np.float32
    )
    face = faces[:, 0].argmax(axis=0)
    depth, u, v = np.take_along_axis(faces, face[None, None], axis=0)[0]
    column, row = (((t / depth + 1) * 256).astype(int).clip(0, 511) for t in (u, v))
    return strip[row, 512 * face + column]


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["strip", "faces", "large faces", "zip", "equirectangular"])
def test_views_equal_the_simulator(cli, data, tmp_path, layout):
    expected = data / "expected/skybox"
    meta = json.loads((expected / "meta.json").read_text())
    scan, viewpoint = meta["scan"], meta["viewpoint"]
    source, home = expected / scan / SKYBOXES, tmp_path / "scans" / scan
    (home / SKYBOXES).mkdir(parents=True)
    for file in source.glob(
        "*small.jpg" if layout in ("strip", "equirectangular") else "*sami.jpg"
    ):
        if layout == "zip":
            with zipfile.ZipFile(home / f"{SKYBOXES}.zip", "a") as archive:
                archive.writestr(f"{scan}//{SKYBOXES}/{file.name}", file.read_bytes())
        elif layout == "large faces":
            Image.open(file).resize((1024, 1024), Image.Resampling.NEAREST).save(
                home / SKYBOXES / f"{file.stem}.PNG"
            )
        elif layout == "equirectangular":
            Image.fromarray(as_equirectangular(np.array(Image.open(file)))).save(
                home / f"{viewpoint}.png"
            )
        else:
            shutil.copy(file, home / SKYBOXES)
    entry = {"image_id": viewpoint, "pose": meta["pose"], "included": True, "unobstructed": [False]}
    write_json(tmp_path / f"graphs/{scan}_connectivity.json", [entry])
    files = cli(
        "views",
        "scans",
        "--graphs",
        "graphs",
        "--scan",
        scan,
        "--viewpoint",
        viewpoint,
        "--out",
        "out",
        "--json",
    ).json["views"]
    errors = [
        abs(
            np.array(Image.open(file), float)
            - np.array(Image.open(expected / f"views/{view:02}.jpg"))
        ).mean()
        for view, file in enumerate(files)
    ]
    # The panorama was resampled once more than the simulator's skybox was.
    assert len(errors) == 36 and max(errors) < (1.5 if layout == "equirectangular" else 0.85)


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("v_skybox2_sami.jpg", (16, 12), "is 16 x 12, and must be square"),
        ("v_skybox0_sami.jpg", (8, 8), "is not the size of the viewpoint's other faces"),
        ("v_skybox_small.jpg", (80, 16), "six square faces"),
        ("v_skybox3_sami.png", (16, 16), "Keep one"),
    ],
)
def test_wrong_image_is_named(tmp_path, name, size, message):
    for face in range(6):
        Image.new("RGB", (16, 16)).save(tmp_path / f"v_skybox{face}_sami.jpg")
    Image.new("RGB", size).save(tmp_path / name)
    with pytest.raises(WaywordError, match=f"{name}.*{message}"):
        find_pictures(tmp_path, "s", ["v"])["v"].load(SMALL)
