import errno
import gc
import json
import os
import random
import re
import subprocess
import sys
import threading
import time
from contextlib import nullcontext
from pathlib import Path

import pytest
from filelock import FileLock
from sample import unpack
from toy import write_json

from wayword import WaywordError
from wayword.features.store import leases
from wayword.features.store.leases import Lease, exclusive
from wayword.features.store.partitions import Store
from wayword.features.store.snapshots import snapshot_file
from wayword.features.store.tables import read_table
from wayword.features.store.views import load_views
from wayword.features.support.processes import process_stamp
from wayword.workflows.maintenance import checks as maintenance

PARTIAL = f".{0:016}.partial"


def flip(path, place):
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)


def maintenance_of(cli, line, name, *options):
    return cli(name, "--work", line.work, "--json", *options)


def stored_files(line):
    return sorted(
        p for p in (line.work / "store").rglob("*") if p.is_file() and "leases" not in p.parts
    )


@pytest.mark.parametrize("damage", ["flip", "delete"])
@pytest.mark.parametrize("pattern", ["c/0/0/0", "zarr.json", "moves.parquet", "episodes.parquet"])
def test_verify_finds_damage_and_the_next_build_mends_it(cli, line, pattern, damage):
    cli(*line.command("build"))
    old = line.snapshot()
    assert maintenance_of(cli, line, "verify").json["faults"] == []
    file = next(path for path in stored_files(line) if path.match(pattern))
    if damage == "flip":
        flip(file, file.stat().st_size // 2)
    else:
        file.unlink()
    found = maintenance_of(cli, line, "verify")
    assert found.status == 4 and [f["file"] for f in json.loads(found.out)["faults"]] == [str(file)]
    with pytest.raises(WaywordError, match="damaged"):
        [old.store.open(partition) for partition in old.partitions]
    assert cli(*line.command("build")).json["built"] == 1
    assert maintenance_of(cli, line, "verify").json["faults"] == []
    # A checkpoint's snapshot reads the mended bytes, before and after the damaged ones go.
    assert maintenance_of(cli, line, "gc", "--delete").json["garbage"] and not file.exists()
    assert all(old.store.open(partition).is_dir() for partition in old.partitions)


@pytest.mark.parametrize("pattern", ["commit.json", "snapshots/*", "current/*"])
def test_any_flipped_byte_of_a_record_is_found_and_mended(cli, line, pattern):
    cli(*line.command("build"))
    digests, draw = [p.digest for p in line.snapshot().partitions], random.Random(0)
    for _ in range(8):
        name = line.snapshot().id
        file = next(
            p for p in stored_files(line) if p.match(pattern.replace("ts/*", f"ts/{name}*"))
        )
        # Past the format's number, a change to which reads as a newer format.
        flip(file, draw.randrange(16, file.stat().st_size - 1))
        assert maintenance_of(cli, line, "verify").status == 4
        assert cli(*line.command("build")).status == 0
        assert maintenance_of(cli, line, "verify").json["faults"] == []
        assert [p.digest for p in line.snapshot().partitions] == digests


def test_a_flipped_byte_is_refused_on_reading_too(cli, line):
    cli(*line.command("build"))
    views, graph = (line.snapshot().open(table, "s") for table in ("views", "graphs"))
    flip(views / "views.zarr/c/0/0/0", 100)
    flip(graph / "moves.parquet", 40)
    for read in (lambda: load_views(views), lambda: read_table(graph, "moves")):
        with pytest.raises(WaywordError, match="wayword verify"):
            read()


def test_verify_reads_checkpoints_and_scores(cli, tmp_path):
    unpack(tmp_path)
    best, lost = (next(Path("work/runs", n).glob("*/best.pt")) for n in ("speaker", "generative"))
    first, second = sorted(Path("work/scores").iterdir())[:2]
    flip(best, best.read_bytes().index(b"vocabulary"))
    lost.unlink()
    flip(first, 30)
    second.write_bytes(second.read_bytes().replace(b'"time": 1', b'"time": 2'))
    faults = json.loads(cli("verify", "--json").refused("4 damaged").out)["faults"]
    assert {fault["file"] for fault in faults} == set(map(str, (best, lost, first, second)))
    cli("generate", best).refused("not a whole Wayword checkpoint")
    cli("gc", "--delete").refused(best)


def replace_a_scan(cli, line):
    """Return the folder of a partition that the current snapshot no longer has."""
    cli(*line.command("build"))
    folder = line.snapshot().open("views", "t")
    line.write_views(changed="t")
    cli(*line.command("build"))
    gc.collect()
    return folder


def test_gc_previews_and_then_removes_only_what_is_replaced(cli, line):
    old = replace_a_scan(cli, line)
    own = write_json(line.work / "store/views/my notes/a.json", {})
    before = stored_files(line)
    preview = maintenance_of(cli, line, "gc").json
    assert [item["kind"] for item in preview["garbage"]] == [
        "snapshots",
        "build records",
        "partitions",
    ]
    assert stored_files(line) == before
    size = sum(path.stat().st_size for path in before)
    assert maintenance_of(cli, line, "gc", "--delete").json["garbage"] == preview["garbage"]
    assert sum(path.stat().st_size for path in stored_files(line)) == size - preview["bytes"]
    assert not old.exists() and own.exists()
    assert cli(*line.command("build")).json["built"] == 0


def test_damage_that_no_build_would_mend_is_left_to_gc(cli, line):
    flip(replace_a_scan(cli, line) / "views.zarr/c/0/0/0", 0)
    assert "wayword gc --delete" in maintenance_of(cli, line, "verify").refused().out
    maintenance_of(cli, line, "gc", "--delete")
    assert maintenance_of(cli, line, "verify").status == 0


def test_gc_keeps_a_snapshot_while_it_is_open(cli, line):
    cli(*line.command("build"))
    held = line.snapshot()
    old = replace_a_scan(cli, line)
    assert maintenance_of(cli, line, "gc", "--delete").json["garbage"] == []
    del held
    assert maintenance_of(cli, line, "gc", "--delete").json["garbage"] and not old.exists()


def test_gc_keeps_what_a_checkpoint_needs(cli, tmp_path):
    unpack(tmp_path)
    (key,) = (path.stem for path in Path("work/store/current").iterdir())
    cli("gc", "--forget", "z").refused("exactly one")
    gone = cli("gc", "--delete", "--forget", key[:8], "--json").json["garbage"]
    assert [item["name"] for item in gone] == [f"store/current/{key}.json"]
    checkpoint = next(Path("work/runs/speaker").iterdir())
    assert cli("generate", checkpoint, "--split", "val_seen").status == 0
    for path in Path("work/runs").rglob("*.pt"):
        path.unlink()
    gc.collect()
    cli("gc", "--delete")
    assert {path.parts[2] for path in Path("work/store").glob("*/*/commit.json")} == {"labelled"}


def test_gc_leaves_a_running_build_alone_and_clears_up_after_a_killed_one(cli, line):
    old, store = replace_a_scan(cli, line), Store(line.work / "store")
    finished = store.write(
        "views", "new", "0" * 24, lambda folder: write_json(folder / "a", 1) and {}
    )
    spooled = write_json(store.root / "scratch" / ("0" * 12) / "rows", 1)
    partials = [write_json(line.work / "runs" / f".{n:016}.partial", 1) for n in range(2)]
    os.utime(partials[0], (0, 0))
    elsewhere = {"purpose": "build", "snapshot": None} | process_stamp() | {"machine": "other"}
    lease = write_json(store.leases / f"{0:016}.json", elsewhere)
    assert (
        maintenance_of(cli, line, "gc", "--delete").json["busy"]
        and old.exists()
        and spooled.exists()
    )

    write_json(lease, elsewhere | {"renewed": time.time() - 700})
    maintenance_of(cli, line, "gc", "--delete")
    assert [path.exists() for path in (old, spooled, lease, *partials)] == [False] * 4 + [True]
    assert store.is_whole(finished)


def test_build_waits_for_a_gc_that_has_begun(cli, line):
    cli(*line.command("build"))
    lease, order = Lease(line.work / "store/leases", "gc"), []
    threading.Timer(0.5, lambda: order.append("gc") or lease.release()).start()
    assert "Waiting for another process's gc" in cli(*line.command("build")).err
    assert order == ["gc"]


@pytest.mark.slow
def test_only_one_holds_an_exclusive_lease(tmp_path):
    inside, counts = [], []

    def hold():
        with exclusive(tmp_path, "training"):
            inside.append(1)
            time.sleep(0.2)
            counts.append(len(inside))
            inside.pop()

    threads = [threading.Thread(target=hold) for _ in range(3)]
    for method in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            method(thread)
    assert counts == [1, 1, 1]


def test_upkeep_needs_a_store(tmp_path):
    with pytest.raises(WaywordError, match="holds no store"):
        maintenance.collect(tmp_path, delete=True)
    assert not list(tmp_path.iterdir())


def test_a_lease_stays_put_when_the_working_folder_changes(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    with Lease(Path("leases"), "read") as lease:
        monkeypatch.chdir("elsewhere")
        lease._renew()
    assert [path.name for path in sorted(tmp_path.rglob("*"))] == ["elsewhere", "leases"]


def test_gc_keeps_the_snapshot_of_a_forked_reader_whose_parent_let_go(cli, line):
    cli(*line.command("build"))
    code = (
        "import os, sys, wayword; store = wayword.open_store(sys.argv[1])\n"
        "if not os.fork(): sys.stdin.read(); os._exit(0)"
    )
    old = snapshot_file(Store(line.work / "store"), line.snapshot().id)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, line.work], **pipes) as parent:
        assert parent.wait() == 0
        line.write_views(changed="s")
        cli(*line.command("build"))
        gc.collect()
        maintenance.collect(line.work, delete=True)
        assert old.exists()
        parent.communicate()
    maintenance.collect(line.work, delete=True)
    assert not old.exists()


def test_gc_removes_a_killed_checkpoint_write_once_nobody_trains(tmp_path):
    Store(tmp_path / "store").create()
    run = write_json(tmp_path / "runs/speaker/0123/settings.json", {}).parent
    written = [write_json(f / f".{0:016}.partial", 1) for f in (run, run / "predictions")]
    with FileLock(run / "lock"):
        assert not maintenance.collect(tmp_path, delete=True).garbage
    maintenance.collect(tmp_path, delete=True)
    assert [file.exists() for file in written] == [False, True]


@pytest.mark.parametrize("message", ["Forbidden: b/lab/o\nno storage.objects.create", "Timed out"])
def test_only_a_reader_who_may_not_write_goes_without_a_lease(tmp_path, monkeypatch, message):
    def refuse(*_):
        raise OSError(message)

    monkeypatch.setattr(leases, "publish_json", refuse)
    with nullcontext() if "Forbidden" in message else pytest.raises(OSError, match=message):
        assert leases.reader_lease(tmp_path, None) is None


def test_gc_removes_a_killed_reply_write_once_no_agent_runs(tmp_path):
    Store(tmp_path / "store").create()
    reply, partial = (write_json(tmp_path / f"replies/ab/{n}", 1) for n in ("ab.json", PARTIAL))
    with FileLock(tmp_path / "replies/agent.lock"):
        assert maintenance.collect(tmp_path, True).garbage == []
    maintenance.collect(tmp_path, True)
    assert reply.exists() and not partial.exists()


@pytest.mark.parametrize("needed", [1, 100])
def test_gc_frees_a_full_disk_and_takes_its_lease_once_it_can(cli, line, monkeypatch, needed):
    cli(*line.command("build"))
    (key,) = (path.stem for path in (line.work / "store/current").iterdir())
    garbage, _ = maintenance.collect(line.work, False, [key])
    leased, remove, publish = [], maintenance.remove, leases.publish_json

    def write(*given):
        if len(leased) < needed:
            raise OSError(errno.ENOSPC, "No space left on device")
        publish(*given)

    def free(path):
        leased.append(bool(leases.live_leases(line.work / "store/leases")))
        remove(path)

    monkeypatch.setattr(leases, "publish_json", write)
    monkeypatch.setattr(maintenance, "remove", free)
    assert maintenance.collect(line.work, True, [key]).garbage == garbage and len(garbage) > 3
    assert not any((line.work / item.name).exists() for item in garbage)
    assert leased == [number >= needed for number in range(len(garbage))]


@pytest.mark.parametrize("fault", ["open('gone.txt')", "1 / 0", "raise SystemExit(3)"])
def test_status_holds_the_error_of_a_recipes_plug_in(cli, line, fault):
    cli(*line.command("build"))
    (line.recipe.parent / "broken_stage.py").write_text(fault)
    line.recipe.write_text('stages.mine.class = "broken_stage:Mine"\n' + line.recipe.read_text())
    status = maintenance_of(cli, line, "status").json
    (error,) = status["recipes"][0]["errors"]
    assert status["snapshots"][0]["tables"] and re.search("gone.txt|by zero|SystemExit", error)
