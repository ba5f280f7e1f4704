"""Speakers that read a route as text, and that bring their own tokeniser."""

import json
import math
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from toy import episode, write_lines

import wayword
from wayword.training.data.verbaliser import route_text
from wayword.training.speaker.decoding.search import beam_search
from wayword.training.speaker.interface import selected
from wayword.training.speaker.settings import Tokenizer

EXAMPLES = Path(__file__).parents[2] / "examples"
SAID = {"ABC": "Turn right. Stop!", "CBA": "Turn left, é."}


class Speller(wayword.Speaker):
    """It writes bytes, begins a text with its EOS, and knows a route only by its first words."""

    class Settings(wayword.SpeakerSettings):
        reads_text = True

        def tokenizer(self):
            def decode(ids):
                return bytes(ids).decode(errors="replace")

            return Tokenizer(lambda text: list(text.encode()), decode, bos=10, eos=10, pad=255)

    def __init__(self, settings, words, width, glove_width):
        super().__init__(settings, words, width, glove_width)
        self.scores = nn.Parameter(torch.zeros(2, settings.max_length, 256))

    def encode(self, routes, features, facts):
        return (torch.tensor([int(text.startswith("1. Turn left")) for text in routes.text]),)

    def begin(self, context):
        return context, (torch.zeros_like(context[0]),)

    def step(self, context, state, word):
        return self.scores[context[0], state[0]], (state[0] + 1,)


@pytest.fixture
def seen(line):
    """The line, with a lamp east of A, a sofa east of C, and a door north of C."""
    places = [("A", 15, "lamp"), ("C", 15, "sofa"), ("C", 12, "door")]
    rows = [{"scan": "s", "viewpoint": n, "view": v, "label": x, "score": 1} for n, v, x in places]
    write_lines(line.folder / "objects.jsonl", map(json.dumps, rows))
    line.write_split(*(episode(i, *pair) for i, pair in enumerate(SAID.items())))
    line.recipe.write_text(line.recipe.read_text() + '[detections]\nfile = "objects.jsonl"\n')
    return line


def test_a_route_in_words(cli, seen):
    cli(*seen.command("build"))
    store = wayword.open_store(seen.work)
    assert route_text(store, "s", list("ABC")).splitlines() == [
        "1. Turn right 90 degrees and walk 2.0 m, towards: lamp.",
        "2. Walk ahead 2.0 m, towards: no known object.",
        "3. Stop. Ahead: sofa. To the left: door. To the right: no known object.",
    ]
    assert route_text(store, "s", ["C"], math.tau).startswith("1. Stop. Ahead: door.")
    for path, fault in ((["A", "C"], "no edge"), (["A", "Z"], "Z"), ([], "path")):
        with pytest.raises(wayword.WaywordError, match=fault):
            route_text(store, "s", path)


def test_a_tokeniser_whose_padding_is_its_end_is_refused():
    with pytest.raises(wayword.WaywordError, match="pad"):
        Tokenizer(list, str, bos=0, eos=1, pad=1)


@pytest.mark.slow
def test_own_tokens_serve_training_rewards_and_every_decoding(cli, seen):
    own = {"class": f"{__name__}:Speller", "select_split": "train", "min_count": 1}
    own |= {"iterations": 15, "learning_rate": 0.8, "max_generated": 20, "max_length": 22}
    own |= {"reward.iterations": 2, "reward.samples": 2}
    sets = [f"models.speller.{key}={value}" for key, value in own.items()]
    sets.append("evaluate.splits=train")
    cli(*seen.command("build", *sets))
    fitted = cli(*seen.command("fit", *sets), "speller").json
    speaker, store = wayword.load(fitted["checkpoint"]), wayword.open_store(seen.work)
    routes = [("s", list(path)) for path in SAID]
    choice = {"beams": 3, "samples": 4, "references": 4, "turns": 1}
    for decoding in ({}, {"beams": 3}, choice):
        assert speaker.describe_many(store, routes, decoding) == list(SAID.values())


@pytest.mark.slow
def test_the_examples_cache_gives_what_reading_whole_texts_does(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    from t5_speaker import T5Speaker

    speaker = T5Speaker(T5Speaker.Settings(), 0, 0, 0).eval()
    routes = SimpleNamespace(
        text=["1. Stop. Ahead: a sofa.", "1. Turn left.\n2. Stop by the door."]
    )
    with torch.no_grad():
        context = speaker.encode(routes, torch.zeros(1), None)
    cached = beam_search(speaker, context, 5, 3, 1)

    def from_the_start(context, state, word):
        words = torch.cat([*state, word[:, None]], dim=1)
        return speaker.word_scores(context, words)[:, -1], (words,)

    monkeypatch.setattr(speaker, "step", from_the_start)
    monkeypatch.setattr(speaker, "select", selected)
    assert cached.equal(beam_search(speaker, context, 5, 3, 1)) and len(cached.unique()) > 4


@pytest.mark.slow
def test_the_example_fine_tunes_flan_t5(cli, demo_build, demo_work, monkeypatch):
    assert len((EXAMPLES / "t5_speaker.py").read_text().splitlines()) < 60
    monkeypatch.chdir(EXAMPLES)
    own = {"class": "t5_speaker:T5Speaker", "iterations": 12, "batch_size": 2, "log_every": 4}
    sets = [f"models.t5.{key}={value}" for key, value in own.items()]
    sets += ["models.t5.max_generated=8", "speaker=null", "decoding.beams=2"]
    sets += ["evaluate.metrics=bleu_1", "evaluate.splits=val_unseen"]
    where = "--work", demo_work, "--data", demo_build[1], "--json"
    (score,) = cli("run", "demo", *where, *(f"--set={s}" for s in sets)).json["scores"]
    run = Path(score["checkpoint"]).parent
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    first, _, last = (line["loss"] for line in lines if "loss" in line)
    assert last < first - 0.5 and score["metrics"]["bleu_1"] > 0
    page = demo_work / "report.html"
    assert cli("report", "--work", demo_work, "--out", page).status == 0
    shutil.rmtree(run)  # over a gigabyte
