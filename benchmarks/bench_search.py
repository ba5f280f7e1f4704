"""SPICE's search for trees against CoreNLP's, on real sentences and on the same threads.

``WAYWORD_SENTENCES`` sets how many are drawn, with a fixed seed, from R2R's val splits, from the
systems' outputs, and from R2R's training split and REVERIE. ``all`` takes each of the first two
groups' and 3,000 of the last.
"""

import gzip
import json
import os
import random
import time
from pathlib import Path

from measure import Figure, ratio, real_data

from wayword.features.datasets.reading import read_episodes
from wayword.scoring.metrics.spice.parser import SpiceParser
from wayword.scoring.protocols import prepare


def _strings(value) -> list[str]:
    if isinstance(value, dict | list):
        return [
            s
            for part in (value.values() if isinstance(value, dict) else value)
            for s in _strings(part)
        ]
    return [value] if isinstance(value, str) and " " in value else []


def _sentences(parser: SpiceParser) -> list[str]:
    def split(texts):
        found = parser._call("split", prepare(sorted(set(texts)), "r2r"))
        return sorted({sentence for text in found for sentence in text})

    def written(*names):
        return [
            t for name in names for e in read_episodes(real_data() / name) for t in e.instructions
        ]

    outputs = sorted((real_data() / "outputs").glob("*_val_*.json.gz"))
    generated = [
        t for file in outputs for t in _strings(json.loads(gzip.decompress(file.read_bytes())))
    ]
    others = written("r2r/R2R_train.json", "benchmarks/reverie/REVERIE_val_unseen.json.gz")
    draw = random.Random(0)
    chosen = split(written("r2r/R2R_val_seen.json", "r2r/R2R_val_unseen.json") + generated)
    chosen = sorted({*chosen, *draw.sample(split(draw.sample(others, 3000)), 3000)})
    count = os.environ.get("WAYWORD_SENTENCES", "1000")
    return draw.sample(chosen, len(chosen) if count == "all" else int(count))


def figures(scratch: Path):
    parser = SpiceParser()
    sentences = _sentences(parser)

    # Java's optimising compiler, which a scoring leaves out, makes CoreNLP's search much faster.
    official = SpiceParser(["-Xmx6g", "-Xms768m"])

    def our_trees(items):
        return [tree for tree, _ in parser._call("parse", [(item, []) for item in items])]

    def their_trees(items):
        return official._call("official_trees", items)

    def timed(trees, items):
        began = time.perf_counter()
        return trees(items), time.perf_counter() - began

    for trees in (our_trees, their_trees):
        trees(["walk into the room and wait ."] * 20)
    theirs, slow = timed(their_trees, sentences)
    official.close()
    ours, fast = timed(our_trees, sentences)
    differing = [s for s, a, b in zip(sentences, ours, theirs, strict=True) if a != b]
    detail = f"of {len(sentences):,} sentences: {differing[:3]}"
    yield Figure("search_differing_trees", len(differing), "0", detail)
    yield ratio("search", ">= 10, aim 20", slow, fast)
    parser.close()

    our_trees(["wait ."])
    words = " ".join(sentence.rstrip(" .") for sentence in sentences[:100]).split()
    _, seconds = timed(our_trees, [" ".join(words[:300])])
    yield Figure("search_300_tokens_seconds", seconds, "< 30")
    if (status := Path(f"/proc/{parser._worker._process.pid}/status")).exists():
        peak = int(status.read_text().partition("VmHWM:")[2].split()[0])
        yield Figure("search_300_tokens_gb", peak * 1024 / 1e9, "< 3")
    parser.close()
