"""Parsing the sentences of R2R's training split for sub-instructions, against CoreNLP's parser.

Each side is the CPU time of a worker of its own, loading included. CoreNLP's side also pays for
loading our copy of the model, which is about a second.
``WAYWORD_SENTENCES`` takes only so many.
"""

import os
from contextlib import closing
from pathlib import Path

import psutil
from measure import Figure, ratio, real_data

from wayword.features.datasets.reading import read_episodes
from wayword.features.language.parsers import CoreNlpParser
from wayword.features.language.subinstructions import split_sentences
from wayword.features.text import tokenize


def _parsed(method: str, sentences: list) -> tuple[list, float]:
    with closing(CoreNlpParser()) as parser:
        call = parser._worker.call
        parser._worker.call = lambda _, *arguments: call(method, *arguments)
        parses = parser.parse(sentences)
        return parses, sum(psutil.Process(parser._worker._process.pid).cpu_times()[:2])


def figures(scratch: Path):
    episodes = read_episodes(real_data() / "r2r/R2R_train.json")
    texts = (text for episode in episodes for text in episode.instructions)
    sentences = list(dict.fromkeys(s for text in texts for s in split_sentences(tokenize(text))))
    if (count := os.environ.get("WAYWORD_SENTENCES", "all")) != "all":
        sentences = sentences[: int(count)]
    (theirs, slow), (ours, fast) = (_parsed(m, sentences) for m in ("official_parse", "parse"))
    differing = sum(a != b for a, b in zip(ours, theirs, strict=True))
    yield Figure("subinstructions_differing_parses", differing, "0", f"of {len(sentences):,}")
    yield ratio("subinstructions_cpu", ">= 3", slow, fast)
