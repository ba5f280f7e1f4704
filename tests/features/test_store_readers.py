import shutil

import pytest
from toy import episode, numbered_views, tsv_row, write_lines

from wayword import WaywordError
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
