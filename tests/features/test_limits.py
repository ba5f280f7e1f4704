"""Input without bounds is refused by name, in a process whose memory is capped."""

import gzip
import json
import resource
import subprocess
import sys
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from toy import write_lines

# The child reports each refusal, so that its libraries load once.
_CHILD = """
import io, json, sys
from contextlib import redirect_stderr, redirect_stdout
from wayword.workflows.cli import main
for arguments in json.load(sys.stdin):
    with redirect_stderr(io.StringIO()) as log, redirect_stdout(io.StringIO()):
        try:
            main(arguments)
        except SystemExit as stop:
            code = stop.code
    print(json.dumps([code, log.getvalue()]))
"""


def endless(path, start, repeated):
    """Write a gzip file that unpacks to 64 GiB: members may follow each other."""
    block = gzip.compress(repeated * ((64 << 20) // len(repeated)))
    path.write_bytes(gzip.compress(start) + block * 1024)
    return path


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_refusals_under_a_memory_cap(line):
    folder = line.folder
    files = {
        "zeros.gz": endless(folder / "zeros.gz", b"", b"0"),
        "blank.gz": endless(folder / "blank.gz", b"", b"\n"),
        "list.gz": endless(folder / "list.gz", b"[", b"[],"),
        "deep.json": write_lines(folder / "deep.json", ["[" * 2_000_000]),
        "bzip2.zip": folder / "bzip2.zip",
        "rows.parquet": folder / "rows.parquet",
    }
    with zipfile.ZipFile(files["bzip2.zip"], "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("a", bytes(1 << 20))
    pq.write_table(pa.table({"id": pa.nulls(100_000_000, pa.int8())}), files["rows.parquet"])
    write_lines(
        folder / "d.jsonl", ['{"scan": "s", "viewpoint": "A", "view": 0, "label": "a", "score": 1}']
    )
    cases = {}
    for name, file in files.items():
        for key in ("episodes.train", "views.file", "detections.file", "words.glove"):
            cases[name, key] = line.command("build", f"{key}={name}")
        knowledge = (
            "detections.file=d.jsonl",
            f"knowledge.conceptnet={name}",
            "knowledge.glove=d.jsonl",
        )
        cases[name, "knowledge"] = line.command("build", *knowledge)
        cases[name, "predictions"] = "score", file, "--dataset", line.dataset
        cases[name, "dataset"] = "score", line.dataset, "--dataset", file
        cases[name, "recipe"] = "build", file
    done = subprocess.run(
        [sys.executable, "-c", _CHILD],
        input=json.dumps(list(cases.values()), default=str),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30)),
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    for case, printed in zip(cases, done.stdout.splitlines(), strict=True):
        code, log = json.loads(printed)
        assert code in (1, 3) and case[0] in log, (case, log)
        assert "Traceback" not in log and "MemoryError" not in log, (case, log)
