"""`wayword evaluate`, a recipe's further conditions, and what keeps perturbed results apart."""

import csv
import json
import shutil
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from five_models import RECIPE
from scipy.sparse.csgraph import floyd_warshall
from toy import write_json

import wayword
from wayword.features.perturbations.interface import PERTURBATIONS
from wayword.features.support.locations import files_under
from wayword.scoring import Scorer
from wayword.training.engine.record import update_record

MAP, SPEAKER = "work/runs/map/newest.pt", "work/runs/speaker/newest.pt"
OURS = [
    "shuffle-words",
    "swap-sides",
    "first-sentence",
    "no-landmarks",
    "no-directions",
    "typos",
    "other-route",
    "added-sentence",
    "blank-views",
    "noisy-views",
    "block-edges",
]
"""All but other-house, since the split has one scan."""
MINE = """
import wayword

class Mute(wayword.TextPerturbation):
    kind = "mute"

    def change(self, text, others, random):
        return "{}"
"""

WALKER = "def reply(messages):\n    return 'Action: 1'"
AGENT = """
extends = "r2r-agent"
episodes = { train = "Five_train.json", val_unseen = "Five_val_unseen.json" }
agent = { function = "mine:reply", max_steps = 2 }
evaluate = { on = "cvdn", perturb = "all", sample = 3 }
"""

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def benchmarks(cli, five, monkeypatch):
    """Lay out the five models' routes as R2R, and as REVERIE and CVDN under benchmarks/."""
    monkeypatch.setattr(PERTURBATIONS, "_members", dict(PERTURBATIONS._members))
    monkeypatch.setattr(sys, "path", list(sys.path))
    items = json.loads(Path("data/Five_val_unseen.json").read_text())
    write_json(Path("data/r2r/R2R_val_unseen.json"), items)
    targets, boxes, dialogues = [], {}, []
    for n, item in enumerate(items):
        path, said = item["path"], [{"role": "oracle", "message": item["instructions"][0]}]
        targets.append(
            item
            | {"id": f"{n}_{n}", "objId": n, "ix": n, "instructions": ["Dust every lampshade."]}
        )
        seen = {"name": "oven", "visible_pos": [1], "bbox2d": [[0, 0, 9, 9]]}
        boxes.setdefault(f"{item['scan']}_{path[-1]}", {})[n] = seen
        dialogues.append(
            {"inst_idx": n, "scan": item["scan"], "target": "oven", "dialog_history": said}
            | {"start_pano": {"pano": path[0], "heading": item["heading"]}}
            | {"planner_path": path, "player_path": path, "end_panos": path[-1:]}
        )
    write_json(Path("data/benchmarks/reverie/REVERIE_val_unseen.json"), targets)
    write_json(Path("data/benchmarks/reverie/BBoxes.json"), boxes)
    write_json(Path("data/benchmarks/cvdn/val_unseen.json"), dialogues)
    yield
    sys.modules.pop("mine", None)


def by_condition(rows):
    return {(row["dataset"], row["perturbation"]): row for row in rows}


def test_a_pack_is_scored_on_each_benchmark_by_its_own_rule(cli, five):
    assert cli("pack", MAP, "--out", "packed").status == 0
    before = files_under(Path("packed"))
    asked = "evaluate", "packed", "--on", "r2r,R4R,reverie", "--on", "cvdn", "--work", "new"
    rows = by_condition(cli(*asked, "--json").json)
    assert list(rows) == [(name, None) for name in ("R2R", "R4R", "REVERIE", "CVDN")]
    assert {(row["run"], row["split"]) for row in rows.values()} == {("packed", "val_unseen")}
    assert rows["R2R", None]["metrics"] == five["map"]["metrics"]
    assert "gp" in rows["CVDN", None]["metrics"] and "spl" in rows["REVERIE", None]["metrics"]
    assert files_under(Path("packed")) == before
    assert "Predicting" not in cli(*asked).err
    curves = "sql", "SELECT DISTINCT run, folder FROM curves ORDER BY ALL", "--json"
    linked = cli(*curves).json
    cli("evaluate", MAP, "--on=Five_val_unseen.json")
    assert cli(*curves).json == linked and "@" not in cli("table").out

    cli("evaluate", "work/runs/generative/newest.pt", "--on", "cvdn", "--work", "new")
    table = "table", "--scores", "new/scores", "--metrics", "gp,sr", "--format"
    head, _, first, second, *_ = cli(*table, "markdown").out.splitlines()
    assert head.count("val unseen: ") == 4 and "CVDN val unseen: GP | SR |" in head
    assert first.startswith("| packed |") and second.startswith("| generative |")
    assert r"\multicolumn{2}{c}{CVDN val unseen}" in cli(*table, "latex").out
    ((packed, other),) = cli(*table, "json").json
    assert packed["R2R val_unseen sr"] == round(100 * five["map"]["metrics"]["sr"], 1)
    assert other["R2R val_unseen sr"] is None and other["CVDN val_unseen gp"] is not None
    assert list(next(csv.DictReader(cli(*table, "csv").out.splitlines()))) == list(packed)

    # Another model under the name shares no row with the first one's other benchmarks.
    cli("evaluate", "work/runs/generative/newest.pt", "--name", "packed", "--work", "new")
    assert len(cli(*table, "json").json) == 2


def test_a_recipe_gives_what_the_command_gives_and_builds_nothing(cli, five):
    sets = "evaluate.on=reverie,cvdn", "evaluate.perturb=all", "guard.floor.pl=1000"
    sets += "evaluate.greedy=false", "generative=null", "combined=null", "transformer=null"
    store, run = files_under(Path("work/store")), ["run", RECIPE, "--json"]
    run += [f"--set={assignment}" for assignment in sets]
    planned = cli(*run, "--dry-run").json["steps"]
    assert "map cvdn val_unseen+typos" in {step["name"] for step in planned if step["stale"]}
    done = cli(*run).json
    assert not [s for s in done["steps"] if s["stage"] in ("build", "fit", "label") and s["built"]]
    assert {name for name in files_under(Path("work/store")) if "parquet" in name} <= store.keys()
    ours = by_condition(row for row in done["scores"] if row["run"] == "map")
    assert ours["Five", None]["metrics"] == five["map"]["metrics"]
    assert [name for dataset, name in ours if dataset == "CVDN"] == [None, *OURS]
    assert ours["CVDN", "typos"]["split"] == "val_unseen+typos"
    spoken = {row["perturbation"] for row in done["scores"] if row["run"] == "speaker"}
    assert spoken == {None, "blank-views", "noisy-views"}
    assert not any(step["built"] for step in cli(*run).json["steps"])

    theirs = cli("evaluate", MAP, "--on=r2r,cvdn", "--perturb=all", "--work=new", "--json").json
    assert len(theirs) == 2 * (1 + len(OURS))
    for (dataset, name), row in by_condition(theirs).items():
        assert row["metrics"] == ours[dataset.replace("R2R", "Five"), name]["metrics"]


def test_a_perturbed_result_is_never_taken_for_a_plain_one(cli, five):
    def evaluate(model, name, *more):
        where = "--on=data/Five_val_unseen.json", f"--name={name}", "--json"
        return cli("evaluate", model, *where, "--perturb=other-route,blank-views", *more).json

    plain, swapped, _ = evaluate(MAP, "a")
    evaluate("work/runs/discriminative/newest.pt", "b")
    assert swapped["split"] == "val_unseen" and swapped["signature"] != plain["signature"]
    assert swapped["metrics"] != plain["metrics"]
    query = "SELECT avg(value) AS ndtw FROM scores WHERE run = 'a' AND metric = 'ndtw' AND split = "
    (row,) = cli("sql", query + "'val_unseen'", "--json").json
    assert row["ndtw"] == pytest.approx(plain["metrics"]["ndtw"])
    assert "+" not in cli("table").out and "+" not in cli("table", "a", "b").out
    assert "perturbed" in cli("table", "--split=val_unseen+other-route").out
    assert cli("compare", "a", "b", "--json").json[0]["split"] == "val_unseen"
    assert cli("compare", "a", "b", "--split=val_unseen+blank-views").status == 0
    assert cli("report").status == 0 and cli("verify").status == 0
    assert cli("pack", MAP, "--out", "packed").status == 0
    assert "other-route" not in Path("packed/README.md").read_text()

    falls = cli("falls", "a", "--metrics=ndtw,ne", "--json", "--plot=falls.svg").json
    (ndtw, ne), change = (
        falls[:2],
        {n: v - plain["metrics"][n] for n, v in swapped["metrics"].items()},
    )
    assert (ndtw["fall"], ne["fall"]) == pytest.approx((-change["ndtw"], change["ne"]))
    assert ndtw["low"] <= ndtw["fall"] <= ndtw["high"] and ndtw["changed"] == 1
    assert "other-route" in Path("falls.svg").read_text()

    # A name's next model is not set against the falls of its last.
    cli("evaluate", "work/runs/generative/newest.pt", "--on=data/Five_val_unseen.json", "--name=a")
    (label,) = {fall["system"] for fall in cli("falls", "a", "--json").json}
    assert label.startswith("a@")
    evaluate(MAP, "c-seed0")
    evaluate(MAP, "c-seed1", "--seed=1")
    assert {fall["seeds"] for fall in cli("falls", "c", "--json").json} == {1}
    evaluate(MAP, "c-seed1")
    assert {fall["seeds"] for fall in cli("falls", "c", "--json").json} == {2}


@pytest.mark.parametrize("kind", ["map", "discriminative", "generative"])
def test_a_blocked_edge_is_not_walked_and_spl_takes_the_way_round(kind):
    model = f"work/runs/{kind}/newest.pt"
    plain, blocked = wayword.evaluate(model, perturb="block-edges")
    store = wayword.open_data("data", model, on="r2r")
    episodes = store.perturbed("val_unseen", "block-edges").episodes("val_unseen")
    edges = {e.path_id: {*e.blocked} for e in episodes if hasattr(e, "blocked")}

    def crossings(result):
        rows = result.items.select(["path_id", "route"]).to_pylist()
        return sum(
            {*step} == edges.get(r["path_id"]) for r in rows for step in pairwise(r["route"])
        )

    assert crossings(plain) > 0 and crossings(blocked) == 0
    scorer = Scorer("data/r2r/R2R_val_unseen.json", graphs="data/connectivity")
    detours = {f"{e.path_id}_{k}": list(e.path) for e in episodes for k in range(3)}
    rows = scorer.perturbed("block-edges")(detours).items.to_pylist()
    graph = store.graph("house2")
    for row in rows:
        metres, ends = 4.0 * graph.adjacent, [graph.index[v] for v in edges.get(row["path_id"], ())]
        metres[ends, ends[::-1]] = 0
        shortest = floyd_warshall(metres)[
            graph.index[row["route"][0]], graph.index[row["route"][-1]]
        ]
        assert (row["ndtw"], row["spl"]) == pytest.approx((1, shortest / row["pl"]))
    assert sum(row["spl"] for row in rows) / len(rows) > scorer(detours).metrics["spl"]
    straight = {
        f"{e.path_id}_{k}": list(e.path) for e in store.episodes("val_unseen") for k in range(3)
    }
    with pytest.raises(wayword.WaywordError, match="has no edge"):
        scorer.perturbed("block-edges")(straight)


def test_a_users_perturbation_is_known_by_its_source(cli):
    signatures = set()
    for text in "Stop.", "Turn left.":
        sys.modules.pop("mine", None)
        Path("mine.py").write_text(MINE.format(text))
        _, row = cli("evaluate", MAP, "--perturb", "mine:Mute", "--json").json
        signatures.add(row["signature"])
        query = "SELECT DISTINCT instruction FROM items WHERE split LIKE '%+mute' AND run = 'map'"
        assert cli("sql", query, "--json").json == [{"instruction": text}]
    assert len(signatures) == 2


def test_a_speaker_takes_the_perturbations_of_views(cli, five):
    asked = "evaluate", SPEAKER, "--metrics=cider,bleu_4"
    plain, blank, _ = cli(*asked, "--perturb=all", "--json").json
    assert plain["metrics"]["cider"] == five["speaker"]["metrics"]["cider"]
    assert blank["perturbation"] == "blank-views" and blank["metrics"] != plain["metrics"]
    cli(*asked, "--perturb=typos").refused("Only a follower", "typos")


def test_leaks_and_wrong_names_are_refused(cli):
    cli("evaluate", MAP, "--on=r5r").refused("r5r", "reverie, cvdn")
    cli("evaluate", MAP, "--on=rxr").refused("rxr_val_unseen_guide", "fetch --only rxr")
    fetch = "fetch", "r2r-quick", "--set=evaluate.on=cvdn,reverie,r4r", "--dry-run", "--json"
    missing = json.loads(cli(*fetch, "--data=empty").out)["missing"]
    assert {"cvdn/val_seen.json", "reverie/BBox.tar.gz"} < missing.keys()
    cli("evaluate", MAP, "--metrics=sr,gp,cider").refused("no cider, gp")
    cli("evaluate", MAP, "--on=Five_val_unseen.json", "--split=val_seen").refused("one split")
    cli("evaluate", MAP, "--on=cvdn", "--rule=duet").refused("has no rule duet")
    cli("evaluate", MAP, "--perturb=shuffle").refused("shuffle-words")
    cli("evaluate", MAP, "--perturb=other-house").refused("two scans")
    shutil.copy("data/Five_train.json", "data/r2r/R2R_val_unseen.json")
    cli("evaluate", MAP).refused("is held out", "house0")
    cli("run", RECIPE, "--set=evaluate.on=r2r").refused("would leak r2r val_unseen")
    shutil.copy(MAP, "old.pt")
    update_record(Path("old.pt"), scans=None)
    shutil.rmtree("work")
    cli("evaluate", "old.pt").refused("does not say which scans", "--trust")
    assert cli("evaluate", "old.pt", "--trust").status == 0


def test_an_llm_agent_meets_every_perturbation_within_one_budget(cli):
    Path("mine.py").write_text(WALKER)
    Path("agent.toml").write_text(AGENT)
    run = "run", "agent.toml", "--work=new", "--json"
    estimates = cli(*run, "--dry-run").json["estimates"]
    assert len(estimates) == 2 * (1 + len(OURS)) and estimates[-1]["split"].startswith("cvdn ")
    scores = cli(*run).json["scores"]
    assert [row["perturbation"] for row in scores if row["dataset"] == "CVDN"] == [None, *OURS]
    query = "SELECT split, list(prompt ORDER BY item, step) AS p FROM transcripts"
    rows = cli("sql", f"{query} WHERE dataset = 'Five' GROUP BY 1", "--scores=new/scores", "--json")
    prompts = {row["split"].partition("+")[2]: tuple(row["p"]) for row in rows.json}
    assert len(set(prompts.values())) == 1 + len(OURS)
    assert "kitchen" in prompts[""][0] and "nothing" in prompts["blank-views"][0]

    budget = f"--set=agent.token_budget={3 * max(e['prompt_tokens'] for e in estimates)}"
    cli("run", "agent.toml", "--work=short", budget).refused("could pass its budget")
    assert cli("falls", "--scores=short/scores").status == 0
