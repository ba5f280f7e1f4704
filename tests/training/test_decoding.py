import itertools
import json
import math
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from sample import command, unpack
from toy import DEVICES, episode, write_json

from wayword.features.datasets.fgr2r import read_fgr2r, reference_spans
from wayword.features.episodes import parse_episode
from wayword.features.store.tables import load_split
from wayword.features.text import EOS, Vocabulary, tokenize
from wayword.scoring.ngrams import ngram_scores
from wayword.scoring.significance import mean_interval
from wayword.training.policy.inference import LoadedFollower
from wayword.training.speaker.decoding import describer, search
from wayword.training.speaker.decoding.describer import Rerankers
from wayword.training.speaker.decoding.mbr import MbrScorer, expected_spice
from wayword.training.speaker.decoding.search import beam_search, decode, until_eos
from wayword.training.speaker.explain import range_overlaps
from wayword.training.speaker.inference import LoadedSpeaker
from wayword.training.speaker.kefa.settings import KefaSettings
from wayword.training.speaker.settings import DecodingSettings

WORDS = [3, 4]
"""The speaker that the sample's policies learnt from."""


def tiny_speaker(device):
    """It can say EOS and two words, about two routes."""
    torch.manual_seed(0)
    sizes = {"embedding_size": 4, "hidden_size": 8, "angle_size": 4}
    speaker = KefaSettings(preset="row2", **sizes).build(6, 1, 0).eval()
    decoder = speaker.decoder
    for parameter in decoder.parameters():
        parameter.data.normal_(0, 0.7)
    mask = torch.tensor([[True, True, True], [True, True, False]], device=device)
    return speaker.to(device), torch.randn(2, 3, 8).to(device), mask


@torch.no_grad()
def every_text(speaker, memory, mask, steps):
    """Give the log-probability of each text that ends or is cut, by reading it whole."""
    ended = [(*w, EOS) for n in range(steps) for w in itertools.product(WORDS, repeat=n)]
    found = {}
    for text in (*ended, *itertools.product(WORDS, repeat=steps)):
        inputs = torch.tensor([[speaker.bos, *text[:-1]]], device=memory.device)
        logs = speaker.word_scores((memory, mask), inputs)[0, :, EOS:5].log_softmax(dim=1)
        found[text] = sum(logs[i, word - EOS].item() for i, word in enumerate(text))
    return found


def spoken(row):
    return tuple(row[: row.index(EOS) + 1] if EOS in row else row)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("power", [0, 1])
def test_a_wide_beam_ranks_every_text(device, power):
    speaker, memory, mask = tiny_speaker(device)
    for i, beams in enumerate(beam_search(speaker, (memory, mask), 4, 40, power).tolist()):
        logs = every_text(speaker, memory[i, None], mask[i, None], 4)
        ranked = sorted(logs, key=lambda text: -logs[text] / len(text) ** power)
        assert [spoken(row) for row in beams] == ranked + ranked[:1] * (40 - len(ranked))


def test_a_gpu_that_seldom_asks_which_texts_have_ended_finds_the_same(monkeypatch):
    speaker, _, mask = tiny_speaker("cpu")
    context, draws = (2 * torch.randn(80, 3, 8), mask.repeat(40, 1)), torch.rand(80, 20)

    def texts():
        beams = beam_search(speaker, context, 20, 2, 0).flatten(0, 1)
        return until_eos(beams, EOS), until_eos(decode(speaker, context, 20, draws), EOS)

    at_each_word = texts()
    assert all(len({len(text) for text in found}) > 2 for found in at_each_word)
    assert not search._may_look(torch.device("cuda"), 0)
    monkeypatch.setattr(search, "_may_look", lambda _, step: step % 8 == 7)
    assert texts() == at_each_word


def test_one_beam_is_greedy():
    speaker, memory, mask = tiny_speaker("cpu")
    beams, greedy = (
        beam_search(speaker, (memory, mask), 9, 1, 1)[:, 0],
        decode(speaker, (memory, mask), 9),
    )
    assert list(map(spoken, beams.tolist())) == list(map(spoken, greedy.tolist()))


@pytest.mark.parametrize("device", DEVICES)
def test_samples_follow_the_model_and_not_the_batch(device):
    speaker, memory, mask = tiny_speaker(device)
    memory, mask = memory[:1].expand(20_000, -1, -1), mask[:1].expand(20_000, -1)
    draws = torch.rand(20_000, 3, device=device)
    texts = list(map(spoken, decode(speaker, (memory, mask), 3, draws).tolist()))
    counts, logs = Counter(texts), every_text(speaker, memory[:1], mask[:1], 3)
    assert counts.keys() <= logs.keys() and len(counts) > 5
    for text, log in logs.items():
        assert counts[text] / 20_000 == pytest.approx(math.exp(log), abs=0.012)
    alone = decode(speaker, (memory[:50], mask[:50]), 3, draws[-50:])
    assert list(map(spoken, alone.tolist())) == texts[-50:]


@pytest.mark.parametrize("words", [3, 32, 70, 1000])
def test_sampling_by_blocks_is_the_inverse_of_a_running_sum(words):
    torch.manual_seed(0)
    scores, draws = 3 * torch.randn(300, words), torch.rand(300)
    scores[:, [0, -1]] = -math.inf
    draws[:100], draws[100:110] = 0, 1 - 2**-24
    found = search._sample(scores, draws, 0.7)[:, None]
    chances = (scores.double() / 0.7).softmax(dim=1)
    own, passed = chances.gather(1, found)[:, 0], chances.cumsum(dim=1).gather(1, found)[:, 0]
    assert (own > 0).all()
    assert ((passed - own - 1e-5 < 1 - draws) & (1 - draws < passed + 1e-5)).all()


_TEXTS = st.lists(st.sampled_from(["the", "sofa", "lamp", "go", "left"]), max_size=9).map(" ".join)


@given(
    st.lists(st.lists(_TEXTS, min_size=1, max_size=7), min_size=2, max_size=4),
    st.lists(_TEXTS, min_size=12, max_size=12),
)
def test_mbr_is_the_scorers_cider_and_is_the_same_for_a_route_alone(references, texts):
    vocabulary = Vocabulary.count(["the sofa lamp go left"], 1)
    base = parse_episode(episode(1, "A"), "")
    episodes = [replace(base, instructions=tuple(group)) for group in references]
    consensus = MbrScorer.count(episodes, vocabulary)
    paths = np.arange(len(references)).repeat(3)
    candidates = [texts[3 * i : 3 * i + 3] for i in range(len(references))]
    ours, theirs = (
        [[vocabulary.encode(text.split()) for text in group] for group in groups]
        for groups in (candidates, references)
    )
    found = consensus(ours, theirs)
    expected = ngram_scores(texts[: len(paths)], paths, references).cider
    np.testing.assert_allclose(found.cider.ravel(), expected, atol=1e-4)
    alone = [consensus([own], [group]) for own, group in zip(ours, theirs, strict=True)]
    np.testing.assert_allclose(found, np.concatenate(alone, axis=1), atol=1e-4)


def test_mbr_bleu_and_entity_f1():
    texts = ["go to the red sofa", "go to the lamp", "go left to the sofa"]
    vocabulary = Vocabulary.count(texts, 1)
    consensus = MbrScorer.count([parse_episode(episode(1, "A", *texts), "")], vocabulary)
    assert set(np.array(vocabulary.words)[consensus.things]) == {"red", "sofa", "lamp"}
    candidates = [vocabulary.encode(t.split()) for t in (*texts, "go to the red")]
    (_,), (bleu,), (things,) = consensus([candidates], [candidates[:1]])
    assert things == pytest.approx([1, 0, 2 / 3, 2 / 3])
    assert bleu[[0, 3]] == pytest.approx([1, math.exp(1 - 5 / 4)]) and bleu[1] < 0.4


@pytest.fixture
def trained(cli, tmp_path):
    """The sample's checkpoints, by run."""
    scores = json.loads((unpack(tmp_path) / "printed.json").read_text())["scores"]
    return {score["run"]: Path(score["checkpoint"]) for score in scores}


@pytest.mark.parametrize("kind", ["discriminative", "generative"])
def test_follower_scores_a_text_as_training_does(trained, kind):
    snapshot = LoadedFollower(trained[kind]).source_snapshot()
    episodes = load_split(snapshot, "train")
    policy = LoadedFollower(trained[kind], "cpu")
    environment, texts = policy.environment(snapshot, {"s"}), [e.instructions for e in episodes]
    logs = np.concatenate(policy.log_probabilities(environment, episodes, texts))
    model, examples, _ = policy.member(episodes, environment)
    model.settings = policy.settings.model_copy(update={"eta": 0})
    for i, log in enumerate(logs):
        loss = model(environment, examples.batch(np.array([i])))["loss"]
        assert log == pytest.approx(-loss.value().item(), rel=1e-4)


def test_the_follower_can_overrule_mbr(trained):
    class Terse:
        def log_probabilities(self, episodes, texts):
            self.texts = texts
            return [-np.array([len(text) for text in group], float) for group in texts]

    snapshot = LoadedSpeaker(trained["speaker"]).source_snapshot()
    speaker, episodes = (
        LoadedSpeaker(trained["speaker"]).describer(snapshot, "s"),
        load_split(snapshot, "train"),
    )
    decoding = DecodingSettings(beams=4, samples=16, temperature=2, references=16)
    agreed = speaker.describe(episodes, decoding)
    assert all(
        text in (" ".join(tokenize(t)) for t in e.instructions)
        for text, e in zip(agreed, episodes, strict=True)
    )
    assert speaker.describe(episodes[1:], decoding) == agreed[1:]
    chosen = speaker.describe(
        episodes,
        decoding.model_copy(update={"follow": 100}),
        Rerankers((judge := Terse()).log_probabilities),
    )
    assert [group[0] for group in judge.texts] == agreed != chosen
    assert [len(text) for text in chosen] == [min(map(len, group)) for group in judge.texts]
    narrow = decoding.model_copy(update={"follow": 100, "margin": 0})
    assert speaker.describe(episodes, narrow, Rerankers(judge.log_probabilities)) == agreed


@pytest.mark.parametrize(("size", "margin"), [(1, math.inf), (6, math.inf), (4, 0.3)])
def test_checking_only_the_contenders_finds_the_leaders_of_checking_all(size, margin):
    random, read = np.random.default_rng(0), []
    values, wrong = random.normal(size=(50, 30)), random.exponential(size=(50, 30))

    def errors(routes, texts):
        read.extend(text for own in texts for text in own)
        return [wrong[route, own] for route, own in zip(routes, texts, strict=True)]

    scores = [dict(enumerate(own)) for own in values]
    found = describer._checked_leaders(range(50), scores, errors, 0.6, size, margin)
    for leaders, own in zip(found, values - 0.6 * wrong, strict=True):
        assert list(leaders) == [i for i in (-own).argsort()[:size] if own[i] >= own.max() - margin]
    assert len(read) < 0.7 * values.size


def test_a_routes_samples_differ_and_are_those_of_the_route_alone(trained):
    loaded = LoadedSpeaker(trained["speaker"])
    snapshot = loaded.source_snapshot()
    speaker, routes = loaded.describer(snapshot, "s"), load_split(snapshot, "train")
    said = speaker.sample(routes, 3, 5, seed=1)
    assert said == [speaker.sample([route], 3, 5, seed=1)[0] for route in routes]
    assert all(len(set(own)) == 3 for own in said)
    first = speaker.describe(routes, DecodingSettings(beams=0, samples=1, temperature=5, seed=1))
    assert first == [own[0] for own in said]


def test_a_wrong_turn_costs_a_candidate_its_place(trained):
    snapshot = LoadedSpeaker(trained["speaker"]).source_snapshot()
    speaker = LoadedSpeaker(trained["speaker"]).describer(snapshot, "s")
    texts = ["turn left and stop", "turn right and stop"]
    candidates = [speaker.vocabulary.encode(text.split()) for text in texts]
    routes, decoding = load_split(snapshot, "train"), DecodingSettings(beams=2, turns=1)
    found = speaker._shortlists(routes, [candidates] * 2, [[], []], decoding, Rerankers())
    assert [shortlist.texts for shortlist in found] == [texts[1:], texts[:1]]


def test_generate_takes_decoding_options(cli, trained):
    def texts(*options):
        assert cli("generate", trained["speaker"], "--split=train", "--out=p.json", *options).json
        return Path("p.json").read_text()

    sampling = (
        "--json",
        "--set=decoding.beams=0",
        "--set=decoding.samples=1",
        "--set=decoding.temperature=5",
    )
    assert texts(*sampling) == texts(*sampling) != texts(*sampling, "--set=decoding.seed=1")
    judged = "--set=decoding.beams=3", "--set=decoding.follow=1"
    assert json.loads(texts("--json", *judged, "--follower", trained["generative"]))
    cli("generate", trained["speaker"], "--split=train", *judged).refused("--follower")
    recipe = "--recipe=data/line.toml", "--set=discriminative.augmented_iterations=0"
    cli("build", "data/line.toml")
    own = texts(
        "--json",
        *judged,
        "--follower",
        cli("fit", "data/line.toml", "discriminative", recipe[1]).out.strip(),
    )
    assert texts("--json", *judged, *recipe) == own
    untrained = "--recipe=data/line.toml", "--set=discriminative.seed=1"
    cli("generate", trained["speaker"], "--split=train", *judged, *untrained).refused(
        "trained follower"
    )
    cli("generate", trained["speaker"], "--set=decoding.samples=9").refused(
        "choose among the samples"
    )
    cli("generate", trained["speaker"], "--set=decoding.beam=3").refused("did you mean beams")


def test_following_peoples_instructions_is_navigating(cli, trained):
    dataset = "--dataset=data/Toy_train.json", "--graphs=data/connectivity", "--json"
    items = json.loads(Path("data/Toy_train.json").read_text())
    said = {f"{i['path_id']}_{k}": t for i in items for k, t in enumerate(i["instructions"])}
    routes = cli("navigate", trained["generative"], "--split=train").out.strip()
    followed = cli(
        "score", write_json(Path("said.json"), said), "--follower", trained["generative"], *dataset
    ).json
    assert followed["run"] == "said-followed"
    scored = cli("score", routes, *dataset).json
    assert followed["metrics"] == scored["metrics"]
    assert followed["signature"].startswith(scored["signature"] + "|judge:")
    one = cli(
        "score",
        write_json(Path("one.json"), {"1": "stop", "2": "wait"}),
        "--follower",
        trained["generative"],
        *dataset,
    )
    assert one.json["items"] == 2 and one.json["signature"] != followed["signature"]
    cli("score", routes, "--follower", trained["generative"], *dataset).refused(
        "must hold instructions"
    )


def test_the_reward_stage_raises_its_reward(cli, tmp_path):
    data = unpack(tmp_path, "data/") / "data"
    stage = ("iterations=60", "validate_every=60", "learning_rate=0.02", "likelihood=0")
    sets = (
        "speaker.iterations=12",
        "speaker.log_every=10",
        *(f"speaker.reward.{key}" for key in stage),
    )
    cli(*command("build", data, "work"))
    best = Path(cli(*command("fit", data, "work", *sets), "speaker").out.strip())
    lines = map(json.loads, best.with_name("metrics.jsonl").read_text().splitlines())
    rewards = [line["reward"] for line in lines if "reward" in line]
    assert rewards[-1] > 1.3 * rewards[0], rewards
    first = cli(*command("fit", data, "work", *sets[:2]), "speaker")
    assert first.err == "" and Path(first.out.strip()) != best


def test_ablation_prints_each_preset_over_seeds(cli, tmp_path):
    unpack(tmp_path)
    (item, _) = json.loads(Path("data/Toy_val_seen.json").read_text())
    chunks = [[["turn", "right"], ["and", "stop", "at", "the", "sofa"]]]
    labelled = item | {"new_instructions": repr(chunks), "chunk_view": [[[1, 1], [1, 3]]]}
    write_json(Path("data/fgr2r.json"), [labelled])
    assert reference_spans(*read_fgr2r(Path("data/fgr2r.json"))) == [(0, 2), (2, 8)]
    sets = [f"{name}=null" for name in ("discriminative", "generative", "combined", "augmentation")]
    sets += ["speaker.iterations=20", "speaker.alignment_start=0", "evaluate.metrics=['cider']"]
    sets += ["ablation.presets=['row2', 'row9']", "ablation.fgr2r=fgr2r.json"]
    arguments = "run", "data/line.toml", *(f"--set={s}" for s in sets)
    printed = cli(*arguments, "--json").json
    values = [s["metrics"]["cider"] for s in printed["scores"] if s["run"].startswith("row9-seed")]
    rows = {(row["table"], row["preset"], row["metric"]): row for row in printed["ablation"]}
    assert len(set(values)) == 3 and rows["val_seen", "row9", "cider"]["mean"] == pytest.approx(
        np.mean(values)
    )
    # The diagonal puts the third of eight tokens at the first of three viewpoints, as people did.
    assert rows["alignment", "diagonal", "overlap"]["mean"] == 1
    assert 0 < rows["alignment", "row2", "attention"]["mean"] < 1
    again = cli(*arguments)
    assert again.err == "" and f"{100 * np.mean(values):.1f} ± " in again.out


def test_range_overlaps():
    human = np.array([[0, 1], [1, 1], [1, 4]])
    assert range_overlaps(np.array([0, 2, 3]), 5, human) == pytest.approx([2 / 3, 0, 2 / 4])


@pytest.mark.parametrize("count", [2, 3, 5, 30])
def test_interval_over_seeds_is_students(count):
    values = np.random.default_rng(0).normal(size=count)
    mean, margin = mean_interval(values)
    expected = scipy.stats.ttest_1samp(values, 0).confidence_interval()
    assert (mean - margin, mean + margin) == pytest.approx(tuple(expected), rel=1e-3)


def test_expected_spice_prefers_what_the_samples_say():
    samples = [
        ["stop at the red sofa ."] * 3 + ["wait by the piano ."],
        ["enter the kitchen ."] * 4,
    ]
    candidates = [
        ["wait by the piano .", "stop at the red sofa .", "go ."],
        ["enter the kitchen ."],
    ]
    first, second = expected_spice(candidates, samples)
    assert (first.tolist(), second.tolist()) == ([0.5, 0.5, 0], [1])
