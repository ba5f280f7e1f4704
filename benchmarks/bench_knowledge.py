"""Facts and vectors from generated files of the real sizes: a first look-up, and another's.

The files stand in for ConceptNet 5.7's assertions (34 million edges in 10 GB, a tenth of them
between English words) and for ``glove.840B.300d.zip`` (2.2 million rows in 5.6 GB, taken to be 45%
in lower case). ``WAYWORD_SHARE=0.05`` makes them a twentieth of that. Each look-up is a whole
process, which hashes the file too, as a build does.
"""

import json
import os
import sys
import zipfile
from pathlib import Path

import numpy as np
from isal import igzip, isal_zlib
from measure import Figure, process_cost

_EDGES, _ROWS, _BLOCK = 34_074_917, 2_196_017, 20_000
_RELATIONS = ("AtLocation", "DerivedFrom", "FormOf", "IsA", "RelatedTo", "Synonym", "UsedFor")
_LANGUAGES = ("en", "fr", "en", "de", "it", "es", "ru", "pt", "ja", "nl")

_LOOK_UP = """
import json, sys
from pathlib import Path
from wayword.features.support.files import file_digest
from wayword.knowledge.conceptnet import top_facts
from wayword.knowledge.glove import read_vectors

path, words = Path(sys.argv[1]), json.loads(Path(sys.argv[2]).read_text())
digest = file_digest(path)
if path.suffix == ".zip":
    assert len(read_vectors(path, words, lambda: digest)) == len(words)
else:
    assert len(top_facts(path, words, 20, lambda: digest)) > len(words)
"""


def _ranks(draw, count: int, words: int) -> list[int]:
    """Draw words' numbers, as many from each power of ten, which is Zipf's law."""
    return (words ** draw.random(count)).astype(int).tolist()


def write_conceptnet(path: Path, edges: int, draw) -> None:
    def block(start: str, end: str, relation: str) -> bytes:
        lines = []
        pairs = sorted(_ranks(draw, _BLOCK, 10**6)), draw.integers(10**6, size=_BLOCK).tolist()
        for near, far in zip(*pairs, strict=True):
            ends = f"/r/{relation}", f"/c/{start}/word{near}_MARK/n", f"/c/{end}/word{far}"
            source = {"contributor": f"/s/resource/wiktionary/{start}", "process": "/s/process/w/2"}
            details = {
                "dataset": f"/d/wiktionary/{start}",
                "license": "cc:by-sa/4.0",
                "sources": [source],
                "weight": far % 400 / 100,
            }
            lines.append("\t".join([f"/a/[{'/,'.join(ends)}/]", *ends, json.dumps(details)]))
        return "".join(line + "\n" for line in lines).encode()

    # One kind of block in ten has two English ends, and three more have one.
    ends = ("en", "en", "fr", "de", "en", *_LANGUAGES[5:])
    blocks = [block(*pair, "RELATION") for pair in zip(_LANGUAGES, ends, strict=True)]
    with igzip.open(path, "wb") as stream:
        for number in range(edges // _BLOCK):
            turn, kind = divmod(number, len(blocks))
            named = blocks[kind].replace(b"RELATION", _RELATIONS[turn % len(_RELATIONS)].encode())
            stream.write(named.replace(b"_MARK", b"_%d" % turn if turn % 8 else b""))


def _word(row: int) -> str:
    return f"word{row}" if row % 20 < 9 else f"Word{row}"


def write_glove(path: Path, rows: int, draw) -> None:
    # Rows repeat, but further apart than Deflate or the cache's compression can see.
    values = draw.normal(0, 0.4, (_BLOCK // 4, 300)).tolist()
    numbers = ["".join(f" {value:.5g}" for value in row).encode() + b"\n" for row in values]
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("glove.txt", "w", force_zip64=True) as member,
    ):
        # zlib would take minutes.
        member._compressor = isal_zlib.compressobj(1, wbits=-15)
        for start in range(0, rows, len(numbers)):
            lines = (_word(start + i).encode() + row for i, row in enumerate(numbers))
            member.write(b"".join(lines))


def figures(scratch: Path):
    share, draw = float(os.environ.get("WAYWORD_SHARE", "1")), np.random.default_rng(0)
    environment = os.environ | {"WAYWORD_CACHE": str(scratch / "cache")}

    def look_ups(name, path, target, words):
        for case in ("first", "again"):
            (scratch / "words.json").write_text(json.dumps(sorted(set(words()))))
            command = [sys.executable, "-c", _LOOK_UP, path, scratch / "words.json"]
            cost = process_cost(command, environment)
            (kept,) = (scratch / "cache").rglob(f"{name}*.parquet")
            sizes = (
                f"{cost.gigabytes:.2f} GB of memory; {path.stat().st_size / 1e9:.2f} GB packed, "
                f"of which the cache keeps {kept.stat().st_size / 1e9:.2f}"
            )
            yield Figure(f"{name}_{case}_seconds", cost.seconds, target[case], sizes)
        path.unlink()

    write_conceptnet(file := scratch / "assertions.csv.gz", int(_EDGES * share), draw)
    targets = {"first": "<= 30", "again": "<= 5"}
    yield from look_ups(
        "conceptnet", file, targets, lambda: [f"word{n}" for n in _ranks(draw, 20_000, 10**6)]
    )

    write_glove(file := scratch / "glove.zip", rows := int(_ROWS * share), draw)
    targets = {"first": "<= 15", "again": "<= 5"}
    yield from look_ups(
        "glove",
        file,
        targets,
        lambda: [word for word in map(_word, _ranks(draw, 20_000, rows)) if word.islower()],
    )
