"""Our run of CoreNLP's dependency model against CoreNLP's own, in one JVM."""

import json
import random
from contextlib import closing

import numpy as np
import pytest

from wayword.features.language import dependency_network
from wayword.features.language.dependency_network import DependencyNetwork
from wayword.features.language.parsers import CoreNlpParser
from wayword.features.language.subinstructions import split_sentences
from wayword.features.text import tokenize

WORDS = [
    "go",
    "Turn",
    "left",
    "and",
    "the",
    "door",
    "which",
    "you",
    "'",
    ",",
    ", .",
    "zq",
    "é",
    "/",
    "😀",
    "\0",
    "7",
]


@pytest.mark.slow
def test_arcs_equal_corenlps(data):
    draw, items = random.Random(0), json.loads((data / "r2r/R2R_val_seen.json").read_text())
    texts = draw.sample([text for item in items for text in item["instructions"]], 100)
    sentences = [list(s) for text in texts for s in split_sentences(tokenize(text))]
    sentences += [draw.choices(WORDS, k=draw.randint(1, 30)) for _ in range(100)]
    fixed = [[draw.choice([None] * 9 + ["VB"]) for _ in words] for words in sentences]
    with closing(CoreNlpParser()) as parser:
        ours, theirs = (
            [
                [(head, relation.removesuffix(":pass")) for head, relation in arcs]
                for arcs in parser._worker.call(method, sentences, fixed)
            ]
            for method in ("parse", "official_parse")
        )
    assert ours == theirs


def random_model(draw):
    def rows(count, width):
        return [" ".join(map(str, row)) for row in draw.normal(size=(count, width)).round(3)]

    special = ["-UNKNOWN-", "-NULL-", "-ROOT-"]
    names = [*special, *WORDS[:6], *special, "NN", "-NULL-", "root", "obj", "det"]
    sizes = {"dict": 9, "pos": 4, "label": 4, "embeddingSize": 3, "hiddenSize": 8, "numTokens": 48}
    head = [f"{name}={size}" for name, size in (sizes | {"preComputed": 2}).items()]
    tokens = [f"{name} {row}" for name, row in zip(names, rows(len(names), 3), strict=True)]
    return "\n".join([*head, *tokens, *rows(48 * 3 + 1, 8), *rows(8, 7), "48 97", ""])


def test_a_batch_gives_each_sentence_the_tree_of_exact_sums(monkeypatch):
    draw = np.random.default_rng(0)
    model = random_model(draw)
    words = [draw.choice(WORDS, length).tolist() for length in draw.integers(1, 12, 20)]
    tags = [["NN"] * len(sentence) for sentence in words]
    # So few that they are dropped and made again.
    monkeypatch.setattr(dependency_network, "_KEPT_VECTORS", 48 * len(words) // 2)
    together = DependencyNetwork(model).parse(words, tags)
    monkeypatch.setattr(dependency_network, "_CLOSE_CALL", 1e9)
    exact = DependencyNetwork(model)
    assert together == [exact.parse([w], [t])[0] for w, t in zip(words, tags, strict=True)]
    for arcs in together:
        assert [arc for arc in arcs if arc[0] == 0 or arc[1] == "root"] == [(0, "root")]
