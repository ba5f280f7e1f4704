import gzip
import json
import re
import shutil
import statistics
from pathlib import Path

import pytest
import torch
from toy import POLICY_SETS, episode, write_json

import wayword
from wayword import WaywordError
from wayword.features.datasets.reading import read_episodes
from wayword.features.support import records
from wayword.training import augmentation
from wayword.training.engine import loop
from wayword.training.engine.checkpoints import load_checkpoint
from wayword.training.policy.task import PolicyTask
from wayword.training.speaker.decoding.describer import Describer
from wayword.workflows.recipe_files import load_recipe
from wayword.workflows.run import models as evaluation
from wayword.workflows.run import steps

SMALL = [
    "hidden_size=48",
    "projection_size=24",
    "angle_size=32",
    "dropout=0",
    "weight_decay=0",
    "feature_scale=0.02",
]
SMALL += [
    "learning_rate=6e-3",
    "schedule=cosine",
    "average_over=batch",
    "max_steps=8",
    "teacher=fidelity",
]
SETS = [
    *POLICY_SETS,
    *(f"{kind}.{key}" for kind in ("discriminative", "generative") for key in SMALL),
    *(
        "speaker.iterations=300",
        "speaker.preset=row2",
        "evaluate.metrics=['cider']",
        "augmentation.count=300",
    ),
    *("augmentation.min_steps=3", "augmentation.max_steps=4", "combined.betas=[0.3, 0.7]"),
    *(
        "discriminative.iterations=600",
        "discriminative.augmented_iterations=20",
        "discriminative.validate_every=200",
    ),
    *("generative.iterations=200", "generative.augmented_iterations=20", "generative.batch_size=8"),
    *(
        "generative.pretrain_iterations=100",
        "generative.pretrain_batch_size=32",
        "generative.pretrain_learning_rate=1e-2",
    ),
]
# With so few routes it would learn the views by heart, and the turns alone give the route.
SETS.append("discriminative.feature_scale=0")


def options(work, *changes):
    return "--work", work, *(f"--set={change}" for change in (*SETS, *changes))


@pytest.fixture(scope="module")
def trained(policy_build, tmp_path_factory):
    work = Path(shutil.copytree(policy_build[2], tmp_path_factory.mktemp("policies") / "work"))
    recipe = load_recipe("demo", SETS)
    scored = evaluation.run_models(
        recipe, steps.built_snapshot(recipe, work), policy_build[1], work
    )
    return work, {s.run: s for s in scored if s.result.split == "val_unseen"}


@pytest.fixture
def work(trained, tmp_path):
    return Path(shutil.copytree(trained[0], tmp_path / "work"))


@pytest.mark.slow
def test_policies_learn_and_a_second_run_does_nothing(cli, trained, policy_build, work):
    runs = trained[1]
    assert list(runs) == [
        "speaker",
        "discriminative",
        "generative",
        "combined",
        "combined-backtracking",
    ]
    # A random walk ends in the right room about one time in ten.
    rates = {name: runs[name].result.metrics["sr"] for name in list(runs)[1:]}
    assert min(rates.values()) > 0.4, rates
    beta = json.loads((runs["combined"].checkpoint / "beta.json").read_text())
    assert beta["split"] == "val_seen" and beta["sr"][str(beta["beta"])] == max(beta["sr"].values())
    again = cli("run", "demo", "--data", policy_build[1], *options(work))
    assert (again.status, again.err) == (0, "") and "combined-backtracking val_unseen" in again.out


@pytest.mark.slow
def test_analysis_views(cli, trained, work):
    def rows(query):
        return cli("sql", f"{query} AND run = 'combined' AND split = 'val_unseen'", "--json").json

    item = trained[1]["combined"].result.items.to_pylist()[0]
    along = rows(f"FROM decisions WHERE item = '{item['item']}' AND followed = 'reference'")
    assert [(d["viewpoint"], d["teacher"]) for d in along] == list(
        zip(item["path"], [*item["path"][1:], "STOP"], strict=True)
    )
    own = rows(f"FROM decisions WHERE item = '{item['item']}' AND followed = 'own'")
    assert [d["chosen"] for d in own if d["chosen"] != "STOP"] == item["route"][1:]

    first = rows("FROM decisions WHERE step = 0 AND followed = 'own'")
    (precision,) = rows("FROM action_precision WHERE step = 0 AND followed = 'own'")
    (agreement,) = rows("FROM policy_agreement WHERE step = 0 AND followed = 'own'")
    assert precision["generative"] == pytest.approx(
        sum(d["generative"] == d["teacher"] for d in first) / len(first)
    )
    assert agreement["agreement"] == pytest.approx(
        sum(d["generative"] == d["discriminative"] for d in first) / len(first)
    )

    tent = rows(f"FROM tent WHERE item = '{item['item']}'")
    assert len(tent) == len(own) * len(item["tent_tokens"]) and all(
        0 <= t["tent"] <= 1 for t in tent
    )
    assert [t["token"] for t in tent if t["step"] == 0][-2:] == [".", "<EOS>"]
    page = (Path(__file__).parents[2] / "docs/analysis.md").read_text()
    page = page.partition("## Worked queries of decisions")[2]
    queries = re.findall(r"```sql\n(.+?)```", page, re.S)
    assert len(queries) >= 3 and all(cli("sql", query, "--json").json for query in queries)


@pytest.mark.slow
def test_navigate_then_score_with_a_trace(cli, trained, policy_build, work):
    checkpoints = [
        work / trained[1][kind].checkpoint.relative_to(trained[0])
        for kind in ("generative", "discriminative")
    ]
    dataset = (
        "--dataset",
        policy_build[1] / "Demo_val_seen.json",
        "--graphs",
        policy_build[1] / "connectivity",
    )
    routes = cli(
        "navigate", *checkpoints, "--split", "val_seen", "--backtrack", "--trace", "t.parquet"
    ).out.strip()
    cli("score", routes, *dataset, "--name", "mine")
    assert cli("score", routes, *dataset, "--name", "mine", "--trace", "t.parquet").status == 0
    assert cli("sql", "FROM tent WHERE run = 'mine' LIMIT 1", "--json").json
    stay = [
        item | {"trajectory": item["trajectory"][:1]}
        for item in json.loads(Path(routes).read_text())
    ]
    cli("score", write_json(work / "stay.json", stay), *dataset, "--trace", "t.parquet").refused(
        "other routes"
    )
    cli("navigate", checkpoints[0], checkpoints[0]).refused("one of each")
    cli("navigate", trained[1]["speaker"].checkpoint).refused("holds a speaker")
    cli("generate", checkpoints[0]).refused("holds a generative model")


@pytest.mark.slow
def test_test_split_gives_a_valid_submission(cli, trained, policy_build, work):
    items = json.loads((policy_build[1] / "Demo_val_unseen.json").read_text())
    test = write_json(
        work / "Demo_test.json", [item | {"path": item["path"][:1]} for item in items]
    )
    added = options(work, f"episodes.test={test}")
    cli("build", "demo", "--data", policy_build[1], *added)
    checkpoint = trained[1]["generative"].checkpoint
    cli(
        "navigate",
        checkpoint,
        "--recipe",
        "demo",
        *(f"--set={change}" for change in (*POLICY_SETS, f"episodes.test={test}")),
        f"--work={work}",
        "--split",
        "test",
        "--out",
        "routes.json",
        "--trace",
        "t",
    )
    cli(
        "export",
        "routes.json",
        "--dataset",
        test,
        "--graphs",
        policy_build[1] / "connectivity",
        "--out",
        "checked.json",
    )
    ours, checked = (
        sorted(json.loads(Path(f).read_text()), key=str) for f in ("routes.json", "checked.json")
    )
    assert ours == checked and len(ours) == 3 * len(items)


@pytest.mark.slow
@pytest.mark.parametrize("crash_at", [3, 9])
def test_generative_resume_is_exact_in_either_stage(cli, work, monkeypatch, crash_at):
    quick = [
        f"generative.{key}"
        for key in (
            "pretrain_iterations=6",
            "iterations=6",
            "validate_every=2",
            "augmented_iterations=4",
            "dropout=0.2",
        )
    ]
    first = Path(cli("fit", "demo", "generative", *options(work, *quick)).out.strip())
    whole = first.parent.rename(work / "whole") / first.name
    step, calls = loop.Trainer.step, []

    def failing(trainer):
        calls.append(1)
        if len(calls) == crash_at + 1:
            raise OSError("No space left on device")
        return step(trainer)

    monkeypatch.setattr(loop.Trainer, "step", failing)
    cli("fit", "demo", "generative", *options(work, *quick)).refused()
    resumed = cli("fit", "demo", "generative", *options(work, *quick)).out.strip()
    assert len(calls) == 14
    torch.testing.assert_close(
        *(load_checkpoint(Path(p).with_name("last.pt"))[1]["model"] for p in (resumed, whole)),
        rtol=0,
        atol=0,
    )


@pytest.mark.slow
def test_labelling_resumes_and_exports(cli, policy_build, work, monkeypatch):
    monkeypatch.setattr(augmentation, "_SHARD", 40)
    describe, sizes = Describer.describe, []

    def failing(speaker, routes, *others, **options):
        sizes.append(len(routes))
        if len(sizes) == 2:
            raise OSError("No space left on device")
        return describe(speaker, routes, *others, **options)

    monkeypatch.setattr(Describer, "describe", failing)
    command = "augment", "demo", *options(work, "augmentation.count=100"), "--out", "aug.json"
    cli(*command).refused()
    assert cli(*command, "--json").json["items"] == 100 and sizes == [40, 40, 40, 20]
    items = json.loads(Path("aug.json").read_text())
    assert items[0].keys() == {"path_id", "scan", "path", "heading", "instructions", "distance"}
    assert {item["scan"] for item in items} == {"house0", "house1", "house2"} and type(
        items[0]["path_id"]
    ) is int
    checked = {
        (e.path[0], e.path[-1]) for e in read_episodes(policy_build[1] / "Demo_val_seen.json")
    }
    assert not checked & {(item["path"][0], item["path"][-1]) for item in items}


@pytest.mark.slow
def test_several_instructions_for_each_route(cli, work):
    def augment(out, *sets):
        sets = "augmentation.count=30", *sets
        return cli("augment", "demo", *options(work, *sets), "--out", out)

    augment("greedy.json", "augmentation.instructions=3").refused("temperature")
    assert augment("one.json", "augmentation.temperature=1").status == 0
    assert augment("three.json", "augmentation.temperature=1", "augmentation.instructions=3").out
    one, three = (json.loads(Path(name).read_text()) for name in ("one.json", "three.json"))
    assert [item["instructions"][:1] for item in three] == [item["instructions"] for item in one]
    assert {len(item["instructions"]) for item in three} == {3}
    assert sum(len(set(item["instructions"])) == 3 for item in three) > 20


@pytest.mark.slow
def test_a_checker_keeps_only_the_faithful_labels(cli, policy_build, demo_work):
    work, snapshot = demo_work, policy_build[3].id
    sets = ["augmentation.count=30", "augmentation.temperature=1", "augmentation.instructions=3"]
    sets.append("speaker.iterations=40")

    def augment(out, *more):
        return cli("augment", "demo", *options(work, *sets, *more), "--out", out)

    def pairs(name):
        items = json.loads(Path(name).read_text())
        return [
            (item["scan"], item["path"], item["heading"], text)
            for item in items
            for text in item["instructions"]
        ]

    augment("none.json", "augmentation.min_faithfulness=0.5").refused("needs [checker]")
    sets += ["checker.iterations=40", "checker.hidden_size=32"]
    assert augment("all.json").status == 0
    checkpoint = cli("fit", "demo", "checker", *options(work, *sets)).out.strip()
    store = wayword.open_store(work, snapshot=snapshot)
    verdicts = wayword.load(checkpoint).check_many(store, pairs("all.json"))
    values = [verdict.faithfulness for verdict in verdicts]
    least = statistics.mean(values)
    expected = [
        pair for pair, value in zip(pairs("all.json"), values, strict=True) if value >= least
    ]
    sets.append(f"augmentation.min_faithfulness={least}")
    assert f"kept {len(expected)} of 90" in augment("kept.json").err
    assert pairs("kept.json") == expected and 0 < len(expected) < 90
    assert "kept" in augment("other.json", "checker.seed=1").err
    augment("none.json", "augmentation.min_faithfulness=1").refused("Lower augmentation.min")


@pytest.mark.slow
def test_labelled_routes_are_joined_as_r4rs_are(cli, policy_build, work):
    def augment(out, *sets):
        assert cli("augment", "demo", *options(work, *sets), "--out", out).status == 0
        return json.loads(Path(out).read_text())

    alone, mixed = augment("alone.json"), augment("mixed.json", "augmentation.joined=0.5")
    graphs = policy_build[1] / "connectivity"
    assert cli("r4r", "alone.json", "--graphs", graphs, "--out", "pairs.json").status == 0

    def content(item):
        return item["scan"], item["heading"], *item["path"], *item["instructions"]

    pairs = set(map(content, json.loads(Path("pairs.json").read_text())))
    joined = set(map(content, mixed)) - set(map(content, alone))
    assert len(mixed) == len(alone) and joined <= pairs
    assert 0.35 < len(joined) / len(alone) < 0.65


@pytest.mark.slow
def test_the_fields_augmentation_files(cli, policy_build, work, monkeypatch):
    def fit(items, *changes):
        (work / "aug.json.gz").write_bytes(gzip.compress(json.dumps(items).encode("utf-8-sig")))
        given = options(
            work,
            f"episodes.aug={work / 'aug.json.gz'}",
            "discriminative.iterations=3",
            "discriminative.augmented_iterations=2",
            *changes,
        )
        built = cli("build", "demo", "--data", policy_build[1], *given)
        return built if built.status else cli("fit", "demo", "discriminative", *given)

    train, unseen = (
        json.loads((policy_build[1] / f"Demo_{s}.json").read_text())
        for s in ("train", "val_unseen")
    )
    own_file = (
        "augmentation=null",
        "generative.augmented_iterations=0",
        "discriminative.augmented=['aug']",
    )
    drawn, draw = [], PolicyTask.batch

    def watching(task, iteration):
        batch = type(task.examples).batch
        with monkeypatch.context() as patch:
            patch.setattr(
                type(task.examples),
                "batch",
                lambda e, chosen, w: (
                    drawn.append(bool((chosen >= task.own).any())) or batch(e, chosen, w)
                ),
            )
            return draw(task, iteration)

    monkeypatch.setattr(PolicyTask, "batch", watching)
    assert "216 augmented" in fit(train, *own_file).err and drawn == [True, True, False]
    bare = [item | {"instructions": []} for item in train]
    fit(bare, *own_file).refused("augmentation.routes")
    assert "72 augmented" in fit(bare, "augmentation.routes=aug").err
    fit(unseen[:1], *own_file).refused("leak val_unseen")
    fit(unseen[:1], "augmentation.routes=aug").refused("leak val_unseen")
    fit([episode(1, ["house0v00", "house0v33"], scan="house0")], *own_file).refused(
        "no edge from house0v00 to house0v33"
    )


@pytest.mark.parametrize("text", ['[{"a": [1.5, {}]}, [0], 3]', '{"a": [1.5, {}]}\r\n\r\n[[0]]\n3'])
def test_streamed_json(tmp_path, text):
    (tmp_path / "x").write_text(text, encoding="utf-8-sig")
    assert list(records.stream_json_items(tmp_path / "x")) == [{"a": [1.5, {}]}, [0], 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[" * 5000, "nested more than"),
        ('[{"a": 1', "not valid JSON"),
        (f'["{"x" * 300_000}"]', "past the limit"),
    ],
    ids=range(3),
)
def test_bad_streamed_json(tmp_path, monkeypatch, text, message):
    monkeypatch.setattr(records, "MAX_RECORD_BYTES", 200_000)
    (tmp_path / "x").write_text(text)
    with pytest.raises(WaywordError, match=message):
        list(records.stream_json_items(tmp_path / "x"))


def test_r4r(cli, line):
    source = line.write_split(
        episode(5, "AB", "One.", "Two. "), episode(6, "CD", "Three."), episode(7, "CBA", "Four.")
    )
    cli("r4r", source, "--graphs", line.graphs, "--out", "r4r.json")
    items = {
        (i["first_path_id"], i["second_path_id"]): i
        for i in json.loads(Path("r4r.json").read_text())
    }
    assert list(items) == [(5, 5), (5, 6), (5, 7), (6, 6), (6, 7), (7, 5)]
    assert (items[5, 6]["path"], items[5, 6]["instructions"]) == (
        list("ABCD"),
        ["One. Three.", "Two. Three."],
    )
    loop_back = items[5, 7]
    assert (loop_back["path"], loop_back["distance"], loop_back["shortest_path"]) == (
        list("ABCBA"),
        8,
        ["A"],
    )
    cli(
        "r4r", line.write_split(episode(1, "A")), "--graphs", line.graphs, "--out", "x.json"
    ).refused("nothing to join")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("split", "counts"),
    [("train", (25_921, 233_532)), ("val_seen", (115, 1_035)), ("val_unseen", (5_026, 45_234))],
)
def test_real_r4r_counts(cli, data, split, counts):
    made = cli(
        "r4r",
        data / f"r2r/R2R_{split}.json",
        "--graphs",
        data / "connectivity",
        "--out",
        "r4r.json",
        "--json",
    ).json
    assert (made["paths"], made["instructions"]) == counts
