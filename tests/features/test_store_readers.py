import base64
import shutil

import h5py
import numpy as np
import pytest
from toy import episode, numbered_views, tsv_row, write_lines

from wayword import WaywordError
from wayword.features.formats.number_types import true_type
from wayword.features.store.tables import load_split
from wayword.features.store.view_source import as_trained, view_source
from wayword.pipelines.provenance import built_with, changed_sources
from wayword.workflows.recipe_files import load_recipe


def test_imported_features_are_known_by_their_content(cli, line):
    def built(offsets):
        rows = (tsv_row(s, n, numbered_views(4, k)) for s, k in offsets.items() for n in "DCBA")
        write_lines(line.views, rows)
        assert cli(*line.command("build", "episodes={}")).status == 0
        return line.snapshot("episodes={}")

    source = view_source(built({"s": 0, "t": 1}))
    for same in (built({"u": 5, "t": 1, "s": 0}), built({"t": 1, "u": 5})):
        assert as_trained(same, source, "m") is same
    with pytest.raises(WaywordError, match="other features of scan t"):
        as_trained(built({"s": 0, "t": 2}), source, "m")
    with pytest.raises(WaywordError, match="none of this store's scans"):
        as_trained(built({"u": 5}), source, "m")


def test_the_same_numbers_pass_in_another_format_or_codec(cli, line, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("wayword.features.store.views.Crc32cCodec", lambda: None)
        cli(*line.command("build"))
    unchecked = view_source(line.snapshot())
    shutil.rmtree(line.work)
    cli(*line.command("build"))
    with h5py.File(line.folder / "v.h5", "w") as file:
        file.update({f"s_{name}": numbered_views() for name in "ABCD"})
    cli(*line.command("build", "views.file=v.h5"))
    tsv, hdf5 = line.snapshot(), line.snapshot("views.file=v.h5")
    assert unchecked != view_source(tsv) != view_source(hdf5)
    assert as_trained(tsv, unchecked, "m") and as_trained(hdf5, view_source(tsv), "m")


def test_changed_sources_are_those_at_hand_that_differ(cli, line, tmp_path):
    cli(*line.command("build"))
    snapshot, recipe = line.snapshot(), load_recipe(str(line.recipe))
    assert built_with(snapshot)["views"] == {"file": "views.tsv"}
    copy = shutil.copytree(line.folder, tmp_path / "copy")
    line.write_views()
    assert changed_sources(snapshot, recipe) == []
    line.views.unlink()
    line.write_split(episode(1, "AB"))
    assert changed_sources(snapshot, recipe) == [line.dataset]
    assert changed_sources(snapshot, recipe, copy) == []


def _features(kind, width):
    random = np.random.default_rng(width)
    normal = random.normal(size=(4, 36, width))
    return {
        "normal": normal,
        "relu": np.maximum(normal, 0),
        "small": normal / 50,
        "bag": normal > 1,
        "numbered": np.arange(36)[:, None] + 0 * normal,
        "softmax": np.exp(8 * normal) / np.exp(8 * normal).sum(axis=2, keepdims=True),
    }[kind]


@pytest.mark.parametrize("width", [4, 16, 512])
@pytest.mark.parametrize("kind", ["normal", "relu", "small", "bag", "numbered", "softmax"])
def test_half_precision_numbers_are_not_taken_for_float32(kind, width):
    values = _features(kind, width)
    halves = values.astype("<f2").ravel()
    assert true_type(halves.view("<f4")) == "16-bit"
    assert true_type(values.astype("<f4").ravel()) is None
    assert true_type(halves.astype("<f4")) is None


@pytest.mark.parametrize(("dtype", "named"), [("<f2", "16-bit"), ("<f8", "64-bit")])
def test_a_tsv_of_another_type_is_refused(cli, line, dtype, named):
    cell = base64.b64encode(_features("normal", 16)[0].astype("<f2").astype(dtype).tobytes())
    write_lines(line.views, [f"s\t{name}\t640\t480\t60\t{cell.decode()}" for name in "ABCD"])
    cli(*line.command("build")).refused("views.tsv", named)


def test_splits_are_cut_to_the_chosen_scans(cli, line):
    line.write_split(episode(1, "AB"), episode(2, "BC", scan="t"), episode(3, "CD", scan="lost"))
    cli(*line.command("build")).refused("no graph of scan lost", "graphs.scans")
    built = cli(*line.command("build", "graphs.scans=t"))
    assert built.json["coverage"]["paths_outside_scans"] == {"train": 2}
    assert [e.path_id for e in load_split(line.snapshot("graphs.scans=t"), "train")] == ["2"]
    sets = "graphs.scans=s,t", "holdout.aside=1"
    assert cli(*line.command("build", *sets)).status == 0
    parts = [load_split(line.snapshot(*sets), split) for split in ("train", "aside")]
    assert sorted(e.path_id for (e,) in parts) == ["1", "2"]
