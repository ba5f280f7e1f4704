"""Reports of a work folder, with a speaker and a generative policy trained for a moment."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from browser import choose_run, chromium, opened
from playwright.sync_api import expect
from toy import POLICY_SETS, write_json

from wayword.features.store.tables import load_split
from wayword.features.support.errors import UnavailableError
from wayword.features.text import tokenize
from wayword.scoring import Scorer, open_scores, publish
from wayword.scoring.storage.tables import list_scorings
from wayword.training.speaker.explain import explain
from wayword.training.speaker.inference import LoadedSpeaker
from wayword.training.speaker.routes import walk_routes
from wayword.workflows import extras
from wayword.workflows.recipe_files import load_recipe
from wayword.workflows.report import chunks, speakers
from wayword.workflows.report.origins import Origin, RunFolders
from wayword.workflows.run import models as evaluation

SETS = [
    *POLICY_SETS,
    *("evaluate.metrics=['cider', 'turn_accuracy']", "evaluate.splits=['val_unseen']"),
    *("speaker.iterations=40", "speaker.hidden_size=32", "speaker.max_generated=20"),
    *("speaker.warmup=5", "speaker.learning_rate=0.02", "speaker.facts=2"),
    *("generative.iterations=2", "generative.pretrain_iterations=2"),
    *("generative.hidden_size=16", "generative.projection_size=8", "generative.batch_size=4"),
    "generative.pretrain_batch_size=4",
]


@pytest.fixture(scope="module")
def trained(policy_build, tmp_path_factory):
    """A work folder, its snapshot, and the speaker's scoring."""
    _, data, built, snapshot = policy_build
    work = Path(shutil.copytree(built, tmp_path_factory.mktemp("report") / "work"))
    scored = evaluation.run_models(load_recipe("demo", SETS), snapshot, data, work)
    return work, snapshot, scored[0]


@pytest.fixture(scope="module")
def speaker(trained):
    _, snapshot, scored = trained
    episodes = load_split(snapshot, "val_unseen")
    return LoadedSpeaker(scored.checkpoint, "cpu").describer(
        snapshot, {e.scan for e in episodes}
    ), episodes


@pytest.fixture
def work(trained, tmp_path):
    return Path(shutil.copytree(trained[0], tmp_path / "work"))


@pytest.mark.slow
def test_page_of_a_work_folder(cli, work, trained, speaker):
    written = cli("report", "--json").json
    assert (written["scorings"], written["curves"]) == (2, 3)
    assert [gap["part"] for gap in written["gaps"]] == ["tuples"]
    model, episodes = speaker
    first = episodes[0]
    routes = walk_routes(model.world, [first], model.entities)
    batch = routes.batch(np.arange(1))
    read = [
        {model.entities.labels[label] for label in batch.labels[present > 0]}
        for present in batch.present[: len(first.path)]
    ]
    assert any(read)

    with chromium() as browser, opened(browser, work / "report.html", "items") as page:
        page.get_by_role("searchbox").fill(f'"{first.instructions[0]}"')
        page.locator(".summary b").get_by_text(first.path_id, exact=True).click()
        expect(page.locator(".detail .step")).to_have_count(len(first.path))
        steps = page.locator(".objects tr").all()
        assert [set(s.locator("li:has(.fact) b").all_text_contents()) for s in steps] == read
        assert max(item.locator(".fact").count() for item in page.locator(".objects li").all()) == 2
        cuts = page.locator(".alignment tbody th").all_text_contents()
        assert " ".join(cuts) == page.locator(".said").text_content()
        assert page.locator(".alignment td").count() == len(cuts) * len(first.path)
        expect(page.locator(".detail > .gap, .alignment .gap")).to_have_count(0)
        steps[1].hover()
        expect(page.locator(".step.lit text")).to_have_text("1")

        choose_run(page, "generative · val_unseen")
        item = page.locator(".summary b").first.text_content()
        path_id, k = item.rsplit("_", 1)
        told = next(e for e in episodes if e.path_id == path_id).instructions[int(k)]
        expect(page.locator(".said")).to_have_text(told)
        query = "SELECT 1 - tent FROM tent WHERE item = ? AND tent NOT NULL ORDER BY step, position"
        stored = open_scores(work / "scores").execute(query, [item]).fetchall()
        drawn = page.locator(".tent circle title").all_text_contents()
        assert drawn
        assert [float(t.split()[-1]) for t in drawn] == pytest.approx(np.ravel(stored), abs=6e-4)

        page.get_by_role("link", name="Training").click()
        expect(page.locator(".legend label:has(.chip.right)")).to_have_count(3)
        expect(page.locator("main")).to_contain_text("val_seen · cider")


@torch.no_grad()
def test_attention_is_that_of_reading_the_text_word_by_word(speaker):
    trained, episodes = speaker
    episodes, decoder = episodes[:3], trained.model.decoder
    texts = [episodes[0].instructions[0], "", "turn left . unheardof stop"]
    spans = [[(0, len(tokenize(texts[0])))], [], [(0, 3), (3, 5)]]
    whole, empty, found = explain(trained, episodes, texts, spans)

    batch = walk_routes(trained.world, episodes[2:], trained.entities).batch(np.arange(1))
    memory = trained.model.encoder(batch, trained.world.features, trained.entities.facts)
    keys, state, weights = decoder.attention.key(memory), None, []
    for word in [trained.vocabulary.bos, *trained.vocabulary.encode(tokenize(texts[2]))[:-1]]:
        states, state = decoder.read(torch.tensor([[word]]), memory.dtype, state)
        weights.append(decoder.attention(states, memory, batch.mask, keys)[1][0, 0].numpy())
    wanted = [np.mean(weights[:3], axis=0), np.mean(weights[3:], axis=0)]
    np.testing.assert_allclose(found.attention, wanted, atol=1e-4)

    before, after = found.aligned
    assert sorted({*before, *after}) == list(range(len(episodes[2].path)))
    assert after[0] - before[-1] in (0, 1)
    assert whole.aligned == [list(range(len(episodes[0].path)))]
    assert empty.aligned == []


def test_a_scoring_is_tied_to_its_folder_by_records(work, trained, policy_build):
    _, snapshot, scored = trained
    scorer = Scorer(policy_build[1] / "Demo_val_unseen.json", metrics=["cider"])
    entries = json.loads(scored.predictions.read_bytes())
    publish(scorer(entries), "renamed", work / "scores")
    entries[0]["text"] = "a reranked text ."
    file = write_json(work / "runs/speaker/zzz/val_unseen.json", entries)
    publish(scorer(file), "by hand", work / "scores", {"file": str(file)})
    publish(scorer(file), "outside", work / "scores", {"file": "/home/me/val_unseen.json"})
    origins = RunFolders(work, [snapshot])
    found = {s.run: origins.find(s) for s in list_scorings(work / "scores")}
    own = work / "runs/speaker" / scored.checkpoint.parent.name
    assert found["speaker"] == found["renamed"] == Origin(own, snapshot)
    assert found["by hand"] == Origin(file.parent, None)
    assert found["outside"] is None


@pytest.mark.parametrize(
    ("lost", "reason"),
    [("best.pt", "best.pt does not exist"), ("", "No checkpoint"), (None, "pip install")],
)
def test_says_why_the_speaker_cannot_be_shown(cli, work, monkeypatch, lost, reason):
    if lost == "":
        shutil.rmtree(work / "runs/speaker")
    elif lost:
        for file in list((work / "runs/speaker").rglob(lost)):
            file.unlink()
    else:
        monkeypatch.setattr(extras, "find_spec", lambda name: None)
    gaps = {gap["part"]: gap["reason"] for gap in cli("report", "--json").json["gaps"]}
    assert reason in gaps["speaker"]
    assert "map" not in gaps


def test_stand_ins_for_a_missing_parser_and_snapshot_are_named(trained, cold_cache, monkeypatch):
    def unavailable(name):
        raise UnavailableError("Install Java.")

    monkeypatch.setattr(chunks, "open_parser", unavailable)
    work, _, scored = trained
    origin = Origin(scored.checkpoint.parent, None)
    explained = speakers.explain_items(scored.result, origin, work, chunks.Chunker())
    assert not explained.about["exact"]
    assert "whole sentences" in explained.about["unparsed"]
    assert "Install Java." in explained.about["unparsed"]
    for item, text in zip(explained.items, scored.result.items["text"].to_pylist(), strict=True):
        assert " ".join(item["chunks"]) == text
        assert all(chunk.endswith(".") for chunk in item["chunks"][:-1])
