"""A model says once what it reads and where it came from, whatever its file's name and place."""

import json
import shutil
from pathlib import Path

import pytest
from five_models import RECIPE, by_run

import wayword
from wayword import WaywordError
from wayword.features.store.partitions import Store
from wayword.training.engine import keys, packs
from wayword.training.engine.record import model_digest, read_model_record, update_record
from wayword.workflows.run import models
from wayword.workflows.run.journal import Journal

pytestmark = pytest.mark.slow

MAP, SPEAKER = Path("work/runs/map/newest.pt"), Path("work/runs/transformer/newest.pt")
VAL_UNSEEN = Path("data/Five_val_unseen.json")
CHECKER = "checker={hidden_size=8, iterations=2, min_count=1, mirror=false}"
CHOSEN = CHECKER, "decoding={beams=2, samples=3, references=3, check=1, follow=1, follower='map'}"


def run(cli, *sets):
    done = cli("run", RECIPE, "--json", *(f"--set={change}" for change in sets))
    assert done.status == 0, done.err
    return by_run(done.out)


def read(file):
    return json.loads(Path(file).read_text())


def written(cli, *command):
    return read(cli(*command, "--out=out.json", "--json").json["predictions"])


def forms(cli, newest):
    """Return one model as its run's best, as the newest, as a copy elsewhere and as a pack."""
    best = next(p for p in newest.parent.glob("*/best.pt") if p.read_bytes() == newest.read_bytes())
    assert cli("pack", newest, "--out=packed").status == 0
    return [best, newest, shutil.copy(newest, "renamed.bin"), "packed"]


def edit(file, change):
    file.write_text(json.dumps([change(item) for item in read(file)]))


def test_every_partition_that_a_step_opens_is_in_its_key(cli, five, monkeypatch):
    shutil.rmtree("work/runs")
    shutil.rmtree("work/store/labelled")
    items = read("data/Five_train.json")
    box = {"1": {"name": "sofa", "visible_pos": [12], "bbox2d": [[0, 0, 9, 9]]}}
    boxes = {f"{i['scan']}_{i['path'][-1]}": {i["path"][-1]: box} for i in items}
    for name, content in boxes.items():
        Path("data/BBox").mkdir(exist_ok=True)
        Path(f"data/BBox/{name}.json").write_text(json.dumps(content))
    hashed, opened, checked = [], [], set()
    fingerprint, open_partition, do = keys.fingerprint, Store.open, Journal.do

    def checking(journal, stage, name, why, work, makes=""):
        key, first = json.dumps(hashed[-1]), len(opened)
        do(journal, stage, name, why, work)
        # A scoring's key holds that of its checker, which is made just before it.
        key += json.dumps(hashed[before[0] :]) if stage == "score" else ""
        assert [(p.table, p.key) for p in opened[first:] if p.digest not in key] == [], (
            stage,
            name,
        )
        checked.update((stage, p.table) for p in opened[first:])

    def predicting(self, *arguments):
        before[0] = len(hashed)
        return score(self, *arguments)

    before, score = [0], models.Evaluation.score
    monkeypatch.setattr(keys, "fingerprint", lambda v: hashed.append(v) or fingerprint(v))
    monkeypatch.setattr(Store, "open", lambda s, p: opened.append(p) or open_partition(s, p))
    monkeypatch.setattr(Journal, "do", checking)
    monkeypatch.setattr(models, "_foresee", lambda *_: None)
    monkeypatch.setattr(models.Evaluation, "score", predicting)
    labels = "augmentation.min_faithfulness=1e-9", "augmentation.towards_objects=true"
    run(cli, *CHOSEN, *labels, "objects.file=BBox", "evaluate.metrics=cider,faithfulness")
    assert {stage for stage, _ in checked} == {"fit", "label", "choose", "predict", "score"}
    assert {"facts", "objects", "words", "captions", "labelled"} <= {table for _, table in checked}


def test_a_speaker_decodes_as_it_was_scored_in_every_form(cli, five):
    scores = run(cli, *CHOSEN)
    scored = read(scores["transformer"]["predictions"])
    assert scored != read(scores["transformer-greedy"]["predictions"])
    store = wayword.open_store("work")
    for model in forms(cli, SPEAKER):
        assert written(cli, "generate", model, "--work=work") == scored
        texts = wayword.load(model).describe_many(store, store.episodes("val_unseen"))
        assert texts == [item["text"] for item in scored]
    assert "| transformer | " in Path("packed/README.md").read_text()
    other = cli("generate", SPEAKER, "--set=decoding.check=0", "--out=out.json")
    assert other.status == 0 and "not the decoding" in other.err

    # Its helpers are known by their content, and no other stands in for one that has gone.
    shutil.copy(MAP, next(Path("work/runs/checker").glob("*/best.pt")))
    cli("generate", SPEAKER, "--out=out.json").refused("needs a trained checker")


def test_a_model_that_saw_a_house_leaks_it_in_every_form(cli, five):
    aside = "--set=holdout.aside=1", "--set=evaluate.splits=aside", "--dry-run"
    assert cli("build", RECIPE, aside[0], "--work=other").status == 0
    last = Path(five["map"]["checkpoint"]).with_name("last.pt")
    for start in [*forms(cli, MAP), last]:
        cli("run", RECIPE, "--work=other", *aside, f"--set=map.init={start}").refused("leak aside")


def test_a_model_inherits_the_scans_of_its_start(cli, five):
    houses = read_model_record(MAP).scans
    Path("data/Few_train.json").write_text(
        json.dumps([item for item in read("data/Five_train.json") if item["scan"] == houses[0]])
    )
    sets = "episodes.train=Few_train.json", "episodes.val_seen=Few_train.json"
    options = [f"--set={s}" for s in (*sets, f"map.init={MAP}", "map.name=tuned")]
    assert cli("build", RECIPE, *options).status == cli("fit", RECIPE, "map", *options).status == 0
    assert read_model_record(Path("work/runs/tuned/newest.pt")).scans == houses != houses[:1]


def test_a_model_follows_the_split_as_it_is_now(cli, five):
    assert cli("build", RECIPE).status == 0  # which notes where the sources now are
    old, each = written(cli, "navigate", MAP), forms(cli, MAP)
    edit(VAL_UNSEEN, lambda item: item | {"heading": 3.1})
    cli("navigate", MAP).refused("Five_val_unseen.json changed", "wayword build")
    scored = read(run(cli)["map"]["predictions"])
    assert scored != old
    for model in each:
        assert written(cli, "navigate", model, "--work=work") == scored


def test_updating_a_record_leaves_the_model_as_it_is(cli, five):
    digest, routes = model_digest(MAP), written(cli, "navigate", MAP)
    update_record(MAP, benchmark="Other")
    assert read_model_record(MAP).benchmark == "Other"
    assert model_digest(MAP) == digest and written(cli, "navigate", MAP) == routes


def test_a_setting_is_honoured_or_refused(cli, five):
    usual = written(cli, "navigate", MAP)
    assert max(len(item["trajectory"]) for item in usual) > 2
    for more in ([], [f"--recipe={RECIPE}"]):
        short = written(cli, "navigate", MAP, "--set=map.max_steps=1", *more)
        assert max(len(item["trajectory"]) for item in short) == 2
        assert written(cli, "navigate", MAP, "--set=map.hidden_size=16", *more) == usual
        for change, words in {
            "map.hidden_size=32": "hidden_size cannot change",
            "map.max_stepz=1": "max_stepz",
            "map.average_over=batch": "average_over",
            "generative.max_steps=1": "would change nothing",
            "evaluate.sample=2": "would change nothing",
            "decoding.beams=2": "would change nothing",
        }.items():
            cli("navigate", MAP, f"--set={change}", *more).refused(words)
    assert "reference routes are longer" in cli("navigate", MAP, "--set=map.max_visits=2").err
    cli("navigate", MAP, "--set=views.words=4").refused("--recipe")
    cli("navigate", MAP, "--beta=0.3").refused("two policies")
    assert wayword.load(MAP, feature_scale=0).model.settings.feature_scale == 0


def test_beta_weighs_the_generative_policy_wherever_it_stands(cli, five):
    generative = five["generative"]["checkpoint"]
    alone = written(cli, "navigate", generative, "--set=generative.max_steps=12")
    assert alone != written(cli, "navigate", MAP)
    for pair in ([MAP, generative], [generative, MAP]):
        assert written(cli, "navigate", *pair, "--beta=1") == alone


def test_python_opens_a_data_folder_for_a_pack(cli, five):
    store = wayword.open_store("work")
    route = store.episodes("val_unseen")[0]
    item = route.scan, route.path[0], route.heading, route.instructions[0]
    expected = wayword.load(MAP).follow(store, *item)
    assert cli("pack", MAP, "--out=packed").status == 0
    for name in ("work", "data/glove.txt", "data/conceptnet.csv"):
        shutil.move(name, f"moved {Path(name).name}")
    follower = wayword.load("packed")
    assert follower.follow(wayword.open_data("data", follower, [route.scan]), *item) == expected
    assert "model.follow(store" in Path("packed/README.md").read_text()
    with pytest.raises(WaywordError, match="knowledge would change nothing"):
        wayword.open_data("data", "packed", sets=["knowledge.keep=1"])


def test_a_model_refuses_what_it_cannot_read(cli, five):
    store, follower = wayword.open_store("work"), wayword.load(MAP)
    route = store.episodes("val_unseen")[0]
    for text in ("Gira a la izquierda y espera.", "बाएं मुड़ें", "asdf qwer"):
        with pytest.raises(WaywordError, match="does not know most of the words"):
            follower.follow(store, route.scan, route.path[0], 0, text)
    with pytest.raises(WaywordError, match=f"with {len(route.instructions)} instructions"):
        follower.follow_many(store, [route])

    edit(VAL_UNSEEN, lambda item: item | {"instructions": ["Sube las escaleras."]})
    assert cli("build", RECIPE).status == 0
    cli("navigate", MAP).refused("Sube las escaleras", "language")

    for file in Path("data/captions").glob(f"{route.scan}*"):
        text = file.read_text()
        for word in follower.card.features["words"]:
            text = text.replace(word, "zimmer")
        file.write_text(text)
    routes = Path("routes.json")
    routes.write_text(json.dumps(read(VAL_UNSEEN)[:1]))
    cli("generate", SPEAKER, "--data=data", "--routes", routes).refused(
        "hold a word that the model"
    )


@pytest.mark.parametrize("where", ["settings", "card", "decoding"])
def test_a_pack_of_a_later_release_asks_for_an_upgrade(cli, five, where):
    assert cli("pack", SPEAKER, "--out=packed").status == 0
    card, weights, inputs = packs.read_pack(Path("packed"))
    {"settings": card["settings"], "card": card, "decoding": inputs["decoding"]}[where]["new"] = 1
    packs.write_pack(Path("later"), card, weights, inputs, [])
    cli("generate", "later").refused("was written by Wayword", "Upgrade")


def test_packing_again_leaves_only_the_new_model_and_the_users_files(cli, five, monkeypatch):
    run(cli, *CHOSEN)
    assert cli("pack", SPEAKER, "--out=packed").status == 0
    Path("packed/LICENSE").write_text("Mine.")
    for config in Path("packed").rglob("config.json"):  # as Git for Windows checks them out
        config.write_bytes(config.read_bytes().replace(b"\n", b"\r\n"))
    assert cli("generate", "packed", "--out=out.json").status == 0
    for config in Path("packed").rglob("config.json"):
        config.write_bytes(config.read_bytes().replace(b"\r\n", b"\n"))
    before = {file: file.read_bytes() for file in Path("packed").rglob("*") if file.is_file()}

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(packs, "publish_json", full_disk)
        cli("pack", MAP, "--out=packed").refused("No space")
    assert before == {file: file.read_bytes() for file in before}
    assert cli("pack", MAP, "--out=packed").status == 0
    assert [file.name for file in Path("packed").iterdir() if file.is_dir()] == []
    assert wayword.load("packed").card.kind == "map" and Path("packed/LICENSE").exists()


def test_a_policy_trains_on_weighted_splits_and_is_selected_on_several(cli, five):
    edit(shutil.copy("data/Five_train.json", Path("data/more.json")), loud)
    sets = "episodes.more=more.json", "map.augmented_iterations=0", "map.select_also=more"
    sets += "map.splits={train=1, more=1, augmentation=2}", "map.select_metric=ne"
    options = RECIPE, *(f"--set={change}" for change in sets)
    assert cli("build", *options).status == 0
    done = cli("fit", options[0], "map", *options[1:])
    assert done.status == 0, done.err
    follower = wayword.load(done.out.strip())
    assert "hurry" in follower.vocabulary.words
    scores = follower.record.validation
    assert scores["ne/mean"] == pytest.approx((scores["ne"] + scores["ne/more"]) / 2)


def loud(item):
    return item | {"instructions": [f"Hurry! {text}" for text in item["instructions"]]}
