"""Disturb `wayword run` at seeded moments, run it again, and compare with an undisturbed run.

python tests/campaign.py --trials 50 kill
python tests/campaign.py every-file
python tests/campaign.py --trials 10 term interrupt overlap file-limit
python tests/campaign.py --trials 10 --workers 2 kill term interrupt overlap
python tests/campaign.py --trials 10 --small-disk /mnt/20MB full-disk
"""

import argparse
import hashlib
import itertools
import multiprocessing
import os
import random
import re
import resource
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from sample import command, unpack

from wayword.features.store.partitions import Store
from wayword.features.store.snapshots import current_ids, read_snapshot
from wayword.features.support.job_log import read_records
from wayword.scoring.storage.tables import active, list_scorings
from wayword.training.engine.checkpoints import load_checkpoint
from wayword.workflows.cli import main
from wayword.workflows.maintenance import checks as maintenance
from wayword.workflows.run.predictions import trace_of, why_stale

SIGNALS = {"kill": signal.SIGKILL, "term": signal.SIGTERM, "interrupt": signal.SIGINT}
CODES = {"kill": {-9}, "term": {143, -15}, "interrupt": {130}, "overlap": set()}
CODES |= {"file-limit": {3, 5}, "full-disk": {3, 5}, "every-file": {-9}}
_PUBLISHED = "published "

# With the libraries loaded already, each moment falls in real work.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    ["apache_beam", "gensim.models", "tensorboardX", "torch._dynamo", "zarr", "campaign"]
)


def _follow_publishing(last):
    """Log each file as it is published, and die at once after the one numbered ``last``."""
    replace, numbers = Path.replace, itertools.count()

    def followed(path, target):
        replace(path, target)
        print(f"{_PUBLISHED}{target}", file=sys.stderr, flush=True)
        if next(numbers) == last:
            os.killpg(0, signal.SIGKILL)

    Path.replace = followed


def _child(arguments, messages, file_limit, last_file):
    os.setsid()
    _follow_publishing(last_file)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(messages.fileno(), 2)
    if file_limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    import torch

    torch.set_num_threads(1)
    print("started", file=sys.stderr, flush=True)
    main(arguments)


class Running:
    def __init__(self, arguments, file_limit=None, last_file=None):
        self._messages, theirs = _PROCESSES.Pipe(duplex=False)
        given = arguments, theirs, file_limit, last_file
        self.process = _PROCESSES.Process(target=_child, args=given)
        self.process.start()
        theirs.close()
        self._log = os.fdopen(os.dup(self._messages.fileno()))
        self._log.readline()

    def wait(self):
        self.log = self._log.read()
        self._log.close()
        self.process.join()
        assert "Traceback" not in self.log, self.log
        return self.process.exitcode


def result_of(work):
    """All that a user would compare: the store's bytes, the weights, and the scores."""
    store = Store(work / "store")
    (snapshot,) = (read_snapshot(store, name) for name in current_ids(store).values())
    weights = {}
    for path in work.glob("runs/**/*.pt"):
        tensors = load_checkpoint(path)[1]["model"].values()
        content = b"".join(tensor.numpy().tobytes() for tensor in tensors)
        weights[path.relative_to(work)] = hashlib.sha256(content).hexdigest()
    scorings = active(list_scorings(work / "scores"))
    return (
        {(p.table, p.key): p.digest for p in snapshot.partitions},
        weights,
        {s.slot: (s.predictions, s.metrics) for s in scorings},
    )


def _is_sealed(predictions):
    """Predictions are trusted only once the hashes of the file and of its trace are recorded."""
    files = filter(Path.exists, (predictions, trace_of(predictions)))
    return why_stale(list(files)) is None


def finished_files(work):
    """What a second run has no cause to write again."""
    # Scoring adds to the record in best.pt, so the last checkpoint shows that none trained again.
    done = (path.with_name("last.pt") for path in work.glob("runs/*/*/done.json"))
    predicted = filter(_is_sealed, work.glob("runs/**/predictions/*/*.json"))
    patterns = "store/*/*/commit.json", "scores/*.parquet"
    files = [*done, *predicted, *(path for pattern in patterns for path in work.glob(pattern))]
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}


class Campaign:
    def __init__(self, folder, sets=(), small_disk=None, workers=1):
        self.folder, self.sets, self.small_disk, self.workers = folder, sets, small_disk, workers
        self.data = unpack(folder, "data/") / "data"
        running = Running(command("run", self.data, work := folder / "undisturbed", *sets))
        assert running.wait() == 0, running.log
        self.expected = result_of(work)
        self.published = re.findall(f"{_PUBLISHED}(.*)", running.log)
        self.sizes = [path.stat().st_size for path in work.rglob("*") if path.is_file()]
        (record,) = read_records(work / "scores")
        clock = record["seconds"] - sum(s["seconds"] for s in record["stages"])
        # Equal shares for building, fitting and scoring, though fitting takes the longest.
        self.spans = {"build": [(0, clock)], "fit": [], "score": []}
        for step in record["stages"]:
            phase = {"build": "build", "fit": "fit", "label": "fit"}.get(step["stage"], "score")
            self.spans[phase].append((clock, clock := clock + step["seconds"]))

    def _moment(self, draw):
        spans = self.spans[draw.choice(list(self.spans))]
        return draw.uniform(*draw.choices(spans, [end - start for start, end in spans])[0])

    def _disturb(self, kind, arguments, work, draw):
        """Return the exit code of a run that is disturbed."""
        if kind == "file-limit":
            return Running(arguments, file_limit=max(1, draw.choice(self.sizes) - 1)).wait()
        if kind == "full-disk":
            blocks = sum(-(-size // 4096) * 4096 for size in self.sizes)
            room = shutil.disk_usage(self.small_disk).free - draw.randrange(blocks)
            (filler := self.small_disk / "filler").write_bytes(bytes(room))
            try:
                return Running(arguments).wait()
            finally:
                filler.unlink()
        running = Running(arguments)
        time.sleep(self._moment(draw))
        if kind == "overlap":
            second = Running(arguments)
            assert second.wait() == 0, second.log
        elif running.process.is_alive():
            os.killpg(running.process.pid, SIGNALS[kind])
        return running.wait()

    def trial(self, kind, seed):
        """Return the stage that was disturbed. Raise if the next run's result is another."""
        work = (self.small_disk if kind == "full-disk" else self.folder) / f"{kind}-{seed}"
        arguments = [*command("run", self.data, work, *self.sets), f"--workers={self.workers}"]
        if kind == "every-file":
            code = Running(arguments, last_file=seed).wait()
        else:
            code = self._disturb(kind, arguments, work, random.Random(f"{kind} {seed}"))
        assert code in {0, *CODES[kind]}, code
        records = read_records(work / "scores")
        assert all(record["status"] != "running" for record in records)
        stage = "after the end"
        if code:
            stages = records[0]["stages"] if records else []
            stage = next((s["stage"] for s in stages if s["stale"] or s["failed"]), None)
            stage = stage or (stages[-1]["stage"] if stages else "build")
        kept = finished_files(work)
        saved = [
            load_checkpoint(path)[1]["iteration"]
            for path in work.glob("runs/**/last.pt")
            if not any((folder / "done.json").exists() for folder in path.parents)
        ]

        again = Running(arguments)
        assert again.wait() == 0, again.log
        assert result_of(work) == self.expected
        rewritten = dict(kept.items() - finished_files(work).items())
        assert not rewritten, list(rewritten)
        assert all(f"Resuming from iteration {number}." in again.log for number in saved)
        assert maintenance.verify(work)[1] == []
        shutil.rmtree(work)
        return stage


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("kinds", nargs="+", choices=CODES)
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--small-disk", type=Path, help="a file system that may be filled")
    parser.add_argument("--set", action="append", default=[], help="a change to the recipe")
    parser.add_argument("--workers", type=int, default=1, help="of all runs but the undisturbed")
    options = parser.parse_args()
    if "full-disk" in options.kinds and not options.small_disk:
        parser.error("full-disk needs --small-disk")
    with tempfile.TemporaryDirectory() as scratch:
        campaign = Campaign(Path(scratch), options.set, options.small_disk, options.workers)
        for kind in options.kinds:
            trials = len(campaign.published) if kind == "every-file" else options.trials
            stages = Counter(campaign.trial(kind, seed) for seed in range(trials))
            print(f"{kind}: all {trials} recovered. Disturbed in: {dict(stages)}", flush=True)
