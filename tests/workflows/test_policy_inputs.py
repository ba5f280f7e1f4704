"""Objects, languages, further captions, and training with no GloVe or from another model."""

import json
from pathlib import Path

import pytest
import torch
from toy import episode, write_json

import wayword
from wayword.training.engine.checkpoints import load_checkpoint

RECIPE = """
episodes = {train = "Toy_train.json", val_seen = "Toy_val_seen.json"}
views.file = "views.tsv"
evaluate = {splits = ["val_seen"], traces = false}
[discriminative]
iterations = 1
hidden_size = 8
embedding_size = 16
min_count = 1
dropout = 0
"""
THINGS = {"1": "sofa", "2": "lamp", "3": "vase"}


@pytest.fixture
def run(cli, line):
    line.recipe.write_text(RECIPE)
    line.write_split(episode(2, "ABC", "walk on"), split="val_seen")
    return lambda *sets: cli(*line.command("run", *sets))


@pytest.fixture
def reverie(line, run):
    """Three objects in one view, whose places turn from each viewpoint to the next."""

    def items(paths):
        return [
            episode(n, path, f"find the {thing}") | {"id": f"{n}_{k}", "objId": int(k), "ix": 0}
            for n, path in paths.items()
            for k, thing in THINGS.items()
        ]

    line.write_split(*items({1: "ABC", 2: "DCB", 3: "ABCD", 4: "CBA"}))
    line.write_split(*items({5: "BC", 6: "BA"}), split="val_seen")
    detected = []
    for turn, name in enumerate("ABCD"):
        objects = {}
        for k, thing in THINGS.items():
            x = 200 * ((int(k) + turn) % 3)
            objects[k] = {"name": f"{thing}#thing", "visible_pos": [13], "bbox2d": [[x, 0, 99, 99]]}
            place = {"scan": "s", "viewpoint": name, "view": 13}
            detected.append(place | {"label": thing, "score": 0.9, "box": [x + 9, 0, x + 99, 99]})
        objects["9"] = {"name": "hidden", "visible_pos": [], "bbox2d": []}
        write_json(line.folder / f"BBox/s_{name}.json", {name: objects})
    (line.folder / "seen.jsonl").write_text("\n".join(map(json.dumps, detected)))
    loop = "iterations=40", "learning_rate=0.02", "batch_size=12", "max_steps=4"
    sets = "objects.file=BBox", "evaluate.objects=BBox", *(f"discriminative.{s}" for s in loop)
    return lambda *more: run(*sets, *more)


def test_a_policy_names_the_object_by_what_is_detected_over_it(reverie, line):
    (score,) = reverie("detections.file=seen.jsonl").json["scores"]
    assert score["run"] == "discriminative" and score["metrics"]["rgs"] == 1
    settings = json.loads(Path(score["checkpoint"]).with_name("settings.json").read_text())
    assert (settings["objects"], settings["select_metric"]) == ("detections", "rgspl")
    boxes = wayword.open_store(line.work).objects("s", "A")
    assert boxes[0] == ("1", "sofa#thing", 13, [200, 0, 299, 99]) and len(boxes) == 3


def test_true_names_are_read_only_when_asked_and_the_scores_say_so(reverie, line, cli):
    (score,) = reverie("discriminative.objects=names").json["scores"]
    assert score["metrics"]["rgs"] == 1
    assert "discriminative+true-names" in cli("table", "--scores", line.work / "scores").out

    def weights():
        (score,) = reverie("discriminative.iterations=2").json["scores"]
        return score["checkpoint"], load_checkpoint(Path(score["checkpoint"]))[1]["model"]

    first, before = weights()
    for file in (line.folder / "BBox").iterdir():
        file.write_text(file.read_text().replace("sofa", "find"))
    second, after = weights()
    assert first != second
    torch.testing.assert_close(before, after, rtol=0, atol=0)


def test_labelled_routes_end_only_where_there_are_objects(reverie, run, line, cli):
    sets = ["speaker={iterations=1, hidden_size=8, min_count=1, attention_loss=false}"]
    sets.append("speaker.knowledge=none")
    sets.append("augmentation={count=40, min_steps=2, min_metres=0, towards_objects=true}")
    run(*sets).refused("towards_objects needs [objects]")

    def goals_without(name):
        write_json(line.folder / f"BBox/s_{name}.json", {name: {}})
        _, recipe, *sources = line.command("build", "objects.file=BBox", *sets)
        assert cli("build", recipe, *sources).status == 0
        assert cli("fit", recipe, "speaker", *sources).status == 0
        assert cli("augment", recipe, *sources[2:], "--out", f"{name}.json").status == 0
        return {item["path"][-1] for item in json.loads(Path(f"{name}.json").read_text())}

    assert goals_without("B") == set("ACD")
    assert goals_without("C") == set("AD")


def test_a_map_counts_objects_and_may_start_from_one_that_did_not(reverie, line, cli):
    sets = "discriminative=null", "map={iterations=1, hidden_size=8, min_count=1}"
    assert reverie().status == 0
    seen = wayword.open_store(line.work).environment("val_seen").reset()
    assert seen.object_count.tolist() == [3] * 6
    plain = reverie(*sets, "map.objects=none").json["scores"][0]["checkpoint"]
    counting = reverie(*sets, f"map.init={plain}").json["scores"][0]["checkpoint"]
    before, after = (load_checkpoint(Path(path))[1]["model"] for path in (plain, counting))
    assert "object_count.cues.weight" in after.keys() - before.keys()

    # With no work folder, it builds the objects too.
    assert cli("pack", counting, "--out=packed").status == 0
    text = wayword.open_store(line.work).episodes("train")[0].instructions[0]
    one = (
        "navigate",
        "packed",
        "--data",
        line.folder,
        "--scan=s",
        "--start=A",
        "--instruction",
        text,
    )
    assert cli(*one).out.startswith("A")
    (line.folder / "BBox").rename(line.folder / "boxes")
    cli(*one).refused("BBox")
    assert cli(*one, "--set=objects.file=boxes").out.startswith("A")


def test_a_box_that_is_none_is_refused(reverie, line):
    write_json(
        line.folder / "BBox/s_B.json",
        {"B": {"1": {"name": "a", "visible_pos": [36], "bbox2d": [[0, 0, 1, 1]]}}},
    )
    outcome = reverie()
    assert outcome.status and "s_B" in outcome.out + outcome.err


@pytest.mark.parametrize(("languages", "kept"), [("hi", [1]), ("te,EN,hi", [0, 1, 2])])
def test_rxr_in_the_languages_chosen(run, line, languages, kept):
    said = {"en-US": "walk on", "hi-IN": "आगे चलो", "te-IN": "ముందుకు నడవండి"}
    for split, n, path in (("train", 1, "ABCD"), ("val_seen", 2, "CBA")):
        rows = [
            episode(n, path) | {"instruction_id": 10 * n + k, "language": code, "instruction": text}
            for k, (code, text) in enumerate(said.items())
        ]
        line.write_split(
            *({k: v for k, v in r.items() if k != "instructions"} for r in rows), split=split
        )
    (score,) = run(f"languages={languages}").json["scores"]
    ids = [str(20 + k) for k in kept]
    assert [e["instr_id"] for e in json.loads(Path(score["predictions"]).read_text())] == ids
    seen = wayword.open_store(line.work).environment("val_seen").reset()
    assert (seen.instr_id, seen.instruction) == (ids, [[*said.values()][k] for k in kept])
    assert "चलो" in load_checkpoint(Path(score["checkpoint"]))[0].vocabulary
    run(f"languages={languages}", "discriminative.mirror=true").refused("only English")
    outcome = run("languages=fr")
    assert outcome.status and "nothing in fr" in outcome.out + outcome.err


def test_a_start_from_another_vocabulary_keeps_the_words_in_common(run, line):
    sets = (
        "discriminative=null",
        "generative={iterations=1, pretrain_iterations=0, hidden_size=8, min_count=1}",
    )
    first = run(*sets).json["scores"][0]["checkpoint"]
    line.write_split(episode(1, "ABCD", "Go on to the sofa"))
    sets = *sets, f"generative.init={first}", "generative.learning_rate=1e-12", "generative.seed=1"
    second = run(*sets).json["scores"][0]["checkpoint"]
    (old, before), (new, after) = (load_checkpoint(Path(path)) for path in (first, second))
    assert new.glove_width == 0 and old.vocabulary.index("sofa") != new.vocabulary.index("sofa")
    for name in ("words.learned", "output.weight", "output.bias"):
        torch.testing.assert_close(
            after["model"][name][new.vocabulary.index("sofa")],
            before["model"][name][old.vocabulary.index("sofa")],
        )
    torch.testing.assert_close(after["model"]["mix.weight"], before["model"]["mix.weight"])
    run(*sets, "generative.hidden_size=12").refused("another shape", "hidden_size 8 and 12")


def test_a_reward_stage_follows_a_first_stage_that_is_kept(run):
    def fitted(*sets):
        steps = run(*sets).json["steps"]
        return [step["name"] for step in steps if step["stage"] == "fit" and step["built"]]

    assert fitted() == ["discriminative"]
    stage = "discriminative.reward={iterations=2, samples=2}"
    assert fitted(stage) == ["discriminative reward"] and fitted(stage) == []
    assert fitted(stage, "discriminative.reward.metric=ne") == ["discriminative reward"]


def test_navgpts_captions_alone_or_merged(cli, line):
    for scan in "st":
        own = {v: {str(i): {"global_cap": f"view {i}"} for i in range(36)} for v in "ABCD"}
        write_json(line.folder / f"captions/{scan}.json", own)
        texts = [
            f"down: floor {45 * k}\nmiddle: wall {45 * k}\ntop: lamp {45 * k}" for k in range(8)
        ]
        write_json(line.folder / f"navgpt/{scan}.json", dict.fromkeys("ABCD", texts))

    def captions(setting):
        assert cli(*line.command("build", setting)).json["failed"] == 0
        return wayword.open_store(line.work, line.recipe, [setting]).captions("s", "B")

    alone = captions("captions.folder=navgpt")
    assert [alone[view] for view in (0, 13, 15, 16, 35)] == [
        "floor 0",
        "wall 45",
        "wall 90",
        "wall 135",
        "lamp 315",
    ]
    assert captions("captions.also=navgpt")[15] == "view 15; wall 90"
    write_json(line.folder / "navgpt/s.json", dict.fromkeys("ABCD", ["a summary"] * 8))
    outcome = cli(*line.command("build", "captions.also=navgpt"))
    assert outcome.status and "observations_list" in outcome.out + outcome.err
