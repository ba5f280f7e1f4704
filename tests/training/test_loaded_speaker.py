"""A speaker away from its work folder: from Python, from a pack, and from a data folder."""

import json
import shutil
from functools import partial
from pathlib import Path

import pytest
from sample import command, unpack
from toy import episode, write_json

import wayword
from wayword.scoring.verdicts import Span, Verdict
from wayword.training.speaker import inference
from wayword.training.speaker.decoding.describer import Rerankers
from wayword.training.speaker.settings import DecodingSettings

RECIPE = "--recipe=data/line.toml"
CHOICE = {"beams": 3, "samples": 8, "temperature": 3, "references": 8, "seed": 2}


@pytest.fixture
def checkpoint(cli, tmp_path):
    """The sample's speaker, which reads facts."""
    scores = json.loads((unpack(tmp_path) / "printed.json").read_text())["scores"]
    return Path(next(score["checkpoint"] for score in scores if score["run"] == "speaker"))


def as_sets(decoding):
    return [f"--set=decoding.{key}={value}" for key, value in decoding.items()]


def generated(cli, model, *options):
    file = Path(cli("generate", model, "--json", *options).json["predictions"])
    return [item.get("text") or item["instructions"][0] for item in json.loads(file.read_text())]


def test_describing_equals_generating_and_a_pack_keeps_its_decoding(cli, checkpoint):
    hot = {"beams": 0, "samples": 1, "temperature": 9}
    assert cli("pack", checkpoint, "--out=packed", RECIPE, *as_sets(hot)).status == 0
    store = wayword.open_store("work")
    routes = store.episodes("train")
    plain, packed = wayword.load(checkpoint), wayword.load("packed")
    where = "--split=train", "--work=work"
    greedy, sampled = plain.describe_many(store, routes), packed.describe_many(store, routes)
    assert greedy == generated(cli, checkpoint, *where) == packed.describe_many(store, routes, {})
    assert sampled == generated(cli, "packed", *where) == plain.describe_many(store, routes, hot)
    assert sampled != greedy and not Path("packed/train.json").exists()
    assert generated(cli, "packed", *where, "--set=decoding.seed=1") not in (sampled, greedy)
    assert plain.describe(store, "s", routes[1].path, routes[1].heading) == greedy[1]
    assert plain.describe_many(store, []) == []
    with pytest.raises(wayword.WaywordError, match="beam"):
        plain.describe_many(store, routes, {"beam": 3})
    cli("generate", "packed", *where, "--out=packed/config.json", "--replace").refused("inputs")


def test_a_pack_bundles_the_facts_and_mbr_of_its_store(cli, checkpoint):
    assert cli("pack", checkpoint, "--out=packed", RECIPE).status == 0
    store = wayword.open_store("work")
    texts = [[[3, 4, 5, 6], [4, 5]]], [[[3, 4, 5], [5, 6, 3]]]
    ours, theirs = (
        wayword.load(model).describer(store.snapshot, "s") for model in ("packed", checkpoint)
    )
    assert ours.entities.labels == theirs.entities.labels != []
    assert all(map(lambda a, b: a.equal(b), ours.entities.facts, theirs.entities.facts))
    assert str(ours._mbr()(*texts)) == str(theirs._mbr()(*texts))


def test_a_scan_is_read_once_and_few_are_kept(checkpoint, monkeypatch):
    speaker, snapshot = wayword.load(checkpoint), wayword.open_store("work").snapshot
    monkeypatch.setattr(speaker, "_new_describer", lambda *_: object())
    first = speaker.describer(snapshot, ["s"])
    assert speaker.describer(snapshot, ["s"]) is first
    speaker.describer(snapshot, map(str, range(inference._KEPT_SCANS)))
    assert speaker.describer(snapshot, ["s"]) is not first


@pytest.mark.slow
def test_a_pack_describes_routes_with_only_a_data_folder(cli, tmp_path):
    data = unpack(tmp_path, "data/") / "data"
    cli(*command("build", data, "work"))
    checkpoint = cli(*command("fit", data, "work"), "speaker").out.strip()
    routes = write_json(Path("routes.json"), [episode(7, "ABC"), episode(8, "CBA")])
    expected = generated(cli, checkpoint, "--routes", routes, *as_sets(CHOICE))
    assert cli("pack", checkpoint, "--out=packed", *as_sets(CHOICE)).status == 0
    shutil.rmtree("work")
    for file in (*Path("data").glob("Toy_*"), data / "g.txt", data / "c.csv"):
        file.unlink()
    given = "--data=data", "--routes", routes, "--out=given.json"
    assert generated(cli, "packed", *given) == expected
    drawn = "--data=data", "--count=2", "--out=drawn.json", "--pictures=pictures"
    assert len(generated(cli, "packed", *drawn)) == len([*Path("pictures").glob("*.png")]) == 2
    cli("generate", "packed", "--data=data").refused("--out")
    cli("generate", "packed", "--data=data", "--split=train").refused("--split")
    cli("generate", "packed", "--count=2").refused("--data")


def test_a_checkers_doubts_choose_among_the_candidates(checkpoint):
    def checker(episodes, texts, suggest, rough):
        """It doubts every word of a text, or with ``short`` any text by its brevity."""

        def verdict(words):
            if short:
                return Verdict(words, [], 1 / (1 + len(words)))
            return Verdict(words, [Span(i, i + 1, w, 0.4, None) for i, w in enumerate(words)], 0)

        for route, group in zip(episodes, texts, strict=True):
            offered[routes.index(route)] += [len(text.split()) for text in group]
        return [[verdict(text.split()) for text in group] for group in texts]

    store = wayword.open_store("work")
    speaker, routes = (
        wayword.load(checkpoint).describer(store.snapshot, "s"),
        store.episodes("train"),
    )
    decoding = DecodingSettings(**CHOICE, check=1e4)
    rerankers = Rerankers(errors=partial(inference.expected_errors, checker))
    for short, best in ((False, min), (True, max)):  # noqa: B007
        offered = [[] for _ in routes]
        chosen = [len(text.split()) for text in speaker.describe(routes, decoding, rerankers)]
        assert chosen == list(map(best, offered)) and len(set(offered[0])) > 1


@pytest.mark.slow
def test_a_run_trains_the_checker_that_its_decoding_asks_and_a_pack_bundles_it(cli, tmp_path):
    data = unpack(tmp_path, "data/") / "data"
    sets = [f"{name}=null" for name in ("discriminative", "generative", "combined", "augmentation")]
    sets += ["decoding.beams=4", "decoding.check=5", "evaluate.splits=train"]
    cli(*command("run", data, "work", *sets)).refused("decoding.check needs [checker]")
    sets.append("checker={iterations=2, hidden_size=8, min_count=1}")
    (score,) = cli(*command("run", data, "work", *sets), "--json").json["scores"]
    checkpoint, expected = score["checkpoint"], json.loads(Path(score["predictions"]).read_text())
    assert cli("pack", checkpoint, "--out=packed").status == 0
    shutil.rmtree("work/runs")
    store = wayword.open_store("work")
    texts = wayword.load("packed").describe_many(store, store.episodes("train"))
    assert texts == [item["text"] for item in expected] and Path("packed/checker").is_dir()
