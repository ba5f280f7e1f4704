import gzip
import json
import os
import shutil
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from toy import episode, numbered_views, tsv_row, write_json, write_lines

from wayword import WaywordError
from wayword.features.geometry import snap
from wayword.features.store.partitions import Store
from wayword.features.store.tables import read_table
from wayword.features.store.views import load_views
from wayword.features.support import files
from wayword.pipelines.beam.graph import parse_options, runner_name
from wayword.pipelines.jobs import PartitionJob
from wayword.pipelines.sources import Sources


def counts(report):
    return report["built"], report["reused"], report["failed"]


def test_second_build_does_nothing(cli, line):
    first = cli(*line.command("build")).json
    written = {
        p: p.stat().st_mtime_ns
        for p in line.work.rglob("*")
        if p.is_file() and p.name != "sources.json" and "leases" not in p.parts
    }
    second = cli(*line.command("build")).json
    assert (counts(first), counts(second)) == ((5, 0, 0), (0, 5, 0))
    assert first["snapshot"] == second["snapshot"]
    assert written == {p: p.stat().st_mtime_ns for p in written}


def test_dry_run_writes_nothing(cli, line):
    assert cli(*line.command("build"), "--dry-run").json["stale"] == 5
    assert not line.work.exists()


def test_moving_sources_and_store_rebuilds_nothing(cli, line, tmp_path):
    cli(*line.command("build"))
    moved = shutil.copytree(line.folder, tmp_path / "my runs/é")
    shutil.rmtree(line.folder)
    report = cli(
        "build", moved / "line.toml", "--data", moved, "--work", moved / "work", "--json"
    ).json
    assert counts(report) == (0, 5, 0)


def test_changed_scan_is_rebuilt_alone_and_never_mixed(cli, line):
    cli(*line.command("build"))
    old, before = line.snapshot(), line.views.stat()
    line.write_views(scans="ts", changed="t")
    os.utime(line.views, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert counts(cli(*line.command("build")).json) == (1, 4, 0)
    assert load_views(line.snapshot().open("views", "t"))[1][0, 0, 0] == 1
    assert load_views(old.open("views", "t"))[1][0, 0, 0] == 0


def test_views_are_indexed_by_heading(cli, line):
    cli(*line.command("build"))
    names, views = load_views(line.snapshot().open("views", "s"))
    assert (names, views.dtype) == (list("ABCD"), np.float16)
    assert views[2, snap(np.radians([90, 359])), 0].tolist() == [15, 12]


@pytest.mark.parametrize("form", ["gzip", "zip", "windows", "header", "repeated"])
def test_tsv_as_people_save_it(cli, line, form):
    cli(*line.command("build"))
    text = line.views.read_bytes()
    if form == "zip":
        with zipfile.ZipFile(line.views, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("features/views.tsv", text)
            archive.writestr("__MACOSX/._views.tsv", b"x")
    else:
        line.views.write_bytes(
            {
                "gzip": gzip.compress(text),
                "windows": b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n"),
                "header": b"scanId\tviewpointId\timage_w\timage_h\tvfov\tfeatures\n" + text,
                "repeated": text + text,
            }[form]
        )
    assert counts(cli(*line.command("build")).json) == (0, 5, 0)


@pytest.mark.parametrize("cut", [3, 193, 770])
def test_cut_tsv_publishes_nothing(cli, line, cut):
    line.views.write_bytes(line.views.read_bytes()[:-cut])
    outcome = cli(*line.command("build")).refused("views.tsv, line 8", "viewpoint D", "cut short")
    assert counts(json.loads(outcome.out)) == (3, 0, 2)
    assert not list(line.work.glob("store/views/*")) and not list(
        line.work.glob("store/snapshots/*")
    )


@pytest.mark.parametrize("value", [np.nan, 1e6])
def test_features_that_float16_cannot_hold(cli, line, value):
    write_lines(line.views, [tsv_row("s", "A", numbered_views(offset=value))])
    cli(*line.command("build")).refused("line 1", "65,504")


def test_failure_keeps_the_old_snapshot_and_the_other_work(cli, line):
    old = cli(*line.command("build")).json["snapshot"]
    (line.graphs / "t_connectivity.json").write_text("[{")
    line.write_views(changed="s")
    outcome = cli(*line.command("build")).refused("t_connectivity.json")
    assert counts(json.loads(outcome.out)) == (1, 3, 1)
    assert line.snapshot().id == old


@pytest.mark.parametrize(
    ("views", "named"), [({"names": "ABD"}, "s/C"), ({"scans": "t"}, "s/A, s/B")]
)
def test_missing_features_are_refused(cli, line, views, named):
    line.write_views(**views)
    cli(*line.command("build")).refused(named, "Paths: 1")


def test_path_off_the_graph_is_refused(cli, line):
    line.write_split(episode(7, "AD"))
    cli(*line.command("build")).refused("path 7", "no edge from A to D")
    line.write_split(episode(7, "AB", scan="elsewhere"))
    cli(*line.command("build")).refused("no graph of scan elsewhere")


def test_column_range(cli, line):
    write_lines(line.views, (tsv_row("s", n, np.tile(np.arange(1768), (36, 1))) for n in "ABCD"))
    assert cli(*line.command("build")).json["coverage"]["views"]["width"] == 1768
    chosen = "views.columns=[0, 768]"
    cli(*line.command("build", chosen))
    snapshot = line.snapshot(chosen)
    assert (
        snapshot.partition("views", "s").meta.items()
        >= {"columns": [0, 768], "source_width": 1768}.items()
    )
    assert load_views(snapshot.open("views", "s"))[1][0, 0].tolist() == list(range(768))
    cli(*line.command("build", "views.columns=[0, 2048]")).refused("1,768 wide")


def test_lost_chunk_is_never_read_and_is_mended(cli, line):
    cli(*line.command("build"))
    folder = line.snapshot().open("views", "s")
    (folder / "views.zarr/c/0/0/0").unlink()
    with pytest.raises(WaywordError, match="no features for A"):
        load_views(folder)
    with pytest.raises(WaywordError, match="missing or cut short"):
        line.snapshot().open("views", "s")
    assert counts(cli(*line.command("build")).json) == (1, 4, 0)
    assert load_views(line.snapshot().open("views", "s"))[0] == list("ABCD")


def detection(viewpoint, label, score=0.9, view=15, scan="s"):
    return {"scan": scan, "viewpoint": viewpoint, "view": view, "label": label, "score": score}


def test_detections_from_json_lines_and_parquet_agree(cli, line):
    rows = [
        detection("B", "Sofa", 0.6),
        detection("B", "lamp", 0.8),
        detection("A", "__background__"),
    ]
    write_lines(line.folder / "d.jsonl", map(json.dumps, rows))
    pq.write_table(pa.Table.from_pylist(rows[::-1]), line.folder / "d.parquet")
    cli(*line.command("build", "detections.file=d.jsonl"))
    assert cli(*line.command("build", "detections.file=d.parquet")).json["built"] == 0
    snapshot = line.snapshot("detections.file=d.parquet")
    assert read_table(snapshot.open("detections", "s"), "detections")["label"].to_pylist() == [
        "lamp",
        "sofa",
    ]
    assert "t" not in snapshot.table("detections")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (detection("A", "sofa", view=36), "line 1: view must be 0 to 35"),
        (detection("A", "sofa", score=93), "line 1: score must be 0 to 1"),
        (detection("A", 17), "line 1: label must be a class name"),
        (detection("a", "sofa"), "line 1: the graph of s has no viewpoint a"),
        (detection("A", "sofa") | {"box": [1, 2]}, "line 1: box must be four numbers"),
        (detection("A", "sofa", scan="other"), "no row for any scan"),
    ],
)
def test_bad_detection(cli, line, row, message):
    write_json(line.folder / "d.jsonl", row)
    cli(*line.command("build", "detections.file=d.jsonl")).refused("d.jsonl", message)


def test_detections_as_one_json_list(cli, line):
    rows = [detection("B", "sofa", 0.6), detection("A", "lamp", 0.8)]
    write_lines(line.folder / "d.jsonl", map(json.dumps, rows))
    (line.folder / "d.json").write_text(json.dumps(rows, indent=2), encoding="utf-8-sig")
    cli(*line.command("build", "detections.file=d.jsonl"))
    assert cli(*line.command("build", "detections.file=d.json")).json["built"] == 0


def test_a_scan_without_a_row_is_not_read_as_empty(cli, line):
    rows = [detection("A", "sofa") | {"scan": "t"}]
    write_json(line.folder / "d.json", rows)
    cli(*line.command("build", "detections.file=d.json")).refused("no row for scan s", "null")
    write_json(line.folder / "d.json", [*rows, detection("A", None)])
    assert cli(*line.command("build", "detections.file=d.json")).json["snapshot"]


def test_the_direct_runner_is_the_one_that_opens_no_port():
    assert runner_name(parse_options(["--runner=DirectRunner"])) == "fnapi"


def test_unexamined_viewpoint_is_not_read_as_empty(cli, line):
    write_lines(line.folder / "d.jsonl", (json.dumps(detection(n, None)) for n in "ABD"))
    sets = "detections.file=d.jsonl", "detections.examined=listed"
    cli(*line.command("build", *sets)).refused("No view was examined", "s/C")


def test_source_that_changes_while_it_is_read(line):
    store = Store(line.work)
    source = Sources(line.folder, store).get("views.tsv")

    def writer(folder):
        line.write_views(width=5)
        return {}

    with pytest.raises(WaywordError, match="changed during the build"):
        PartitionJob("views", "s", "f", writer, (source,)).run(store)
    assert store.find("views", "s", "f") is None


def test_keys_stay_inside_the_store(tmp_path):
    partition = Store(tmp_path / "store").write("views", "../../out", "f", lambda folder: {})
    assert (
        tmp_path / "store" / partition.folder
    ).resolve().parent.parent == tmp_path / "store/views"


def test_newer_store_and_dask_are_refused(cli, line):
    cli(*line.command("build"), "--beam=--runner=DaskRunner").refused("Dask")
    write_json(line.work / "store/store.json", {"format": 2})
    cli(*line.command("build")).refused("format version 2", "Upgrade")


def test_size_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 1 << 20)
    (tmp_path / "bomb.gz").write_bytes(gzip.compress(bytes(4 << 20)))
    with pytest.raises(WaywordError, match="limit of 1 MiB"):
        files.read_bytes(tmp_path / "bomb.gz")
    with pytest.raises(WaywordError, match="line 1: longer than the limit"):
        list(files.read_lines(tmp_path / "bomb.gz", 1000))
