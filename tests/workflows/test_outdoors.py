import json
import re
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from town import ASIDE, BORDER, KINDS, node, write, write_town
from toy import assertion

import wayword
from wayword.features.streets.names import find_names, proper_names
from wayword.features.support.records import read_parquet
from wayword.features.text import Vocabulary, tokenize
from wayword.training.data.world import load_world
from wayword.training.engine.losses import values
from wayword.training.policy.environment import Environment
from wayword.training.policy.examples import encode_examples
from wayword.training.policy.interface import BasePolicy
from wayword.training.policy.observation import Perturbation
from wayword.training.policy.street.settings import StreetSettings
from wayword.training.speaker.copying.reader import PlaceReader
from wayword.training.speaker.copying.settings import CopyingSettings
from wayword.workflows.cli import main

pytestmark = pytest.mark.slow

TEMPLATES = "templates.count=40", "templates.steps=[9,12]"
TINY = "iterations=2", "hidden_size=16", "batch_size=8", "min_count=2"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("town")
    write_town(folder / "data")
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, command("build", "map2seq", folder, *TEMPLATES))))
    assert not stop.value.code
    return folder


def command(verb, recipe, root, *sets, work=None):
    changes = (f"--set={change}" for change in (f"holdout.aside={ASIDE}", *sets))
    return verb, recipe, "--data", root / "data", "--work", work or root / "work", *changes


def tiny(*sections):
    return [f"{section}.{change}" for section in sections for change in TINY]


@pytest.fixture(scope="module")
def store(root):
    return wayword.open_store(root / "work")


@pytest.fixture(scope="module")
def environment(store):
    return Environment(
        load_world(store.snapshot, ["seen", "unseen"], torch.device("cpu"), torch.float32)
    )


def rows_of(names):
    return [int(name.partition("-")[2]) for name in names]


def test_regions_are_scans_and_training_stays_out_of_those_held_out(store):
    scans = {split: {e.scan for e in store.episodes(split)} for split in store.splits}
    assert scans["train"] == scans["templates"] == {"seen"} and scans["aside"] == {"aside"}
    assert scans["dev"] == scans["test"] == {"unseen"}
    seen, aside = store.graph("seen"), store.graph("aside")
    assert min(rows_of(seen.index)) == min(rows_of(aside.index)) == BORDER
    assert node(0, 30) in aside.index and node(0, 30) not in seen.index
    assert node(5, BORDER + 3) in store.graph("unseen").index, "no border guides a follower"


def test_views_show_the_places_in_their_direction(store):
    level = store.captions("seen", node(13, 15))[12:24]
    assert "traffic light" in level[3] and "traffic light" in level[9]
    assert "traffic light" not in level[0] + level[6]
    assert store.views("seen", node(13, 15)).shape == (36, 8)


def test_a_training_route_that_enters_the_unseen_region_is_refused(cli, root):
    path = [node(5, y) for y in range(BORDER + 3, BORDER - 2, -1)]
    item = {"id": 999, "route_panoids": path, "navigation_text": "Go on.", "start_heading": 180}
    own = (root / "data/outdoor/map2seq_unseen/train.json").read_text().splitlines()
    write(Path("train.json"), [*own, json.dumps(item)])
    sets = *TEMPLATES, f"episodes.train={Path('train.json').absolute()}"
    cli(*command("run", "map2seq", root, *sets, work="work")).refused("would leak dev", "999")


@pytest.mark.parametrize(
    ("change", "message"),
    [("holdout.aside=1", "is a region"), ("holdout.aside=[1,2,3,4]", "south, west")],
)
def test_a_wrong_region_is_refused(cli, root, change, message):
    cli(*command("build", "map2seq", root, change, work="work")).refused(message)


def test_the_environments_distances_are_the_graphs(store, environment):
    graph = store.graph("unseen")
    rows = torch.tensor([environment.world.rows["unseen", name] for name in graph.viewpoints])
    found = environment.distance(rows[:, None], rows)
    np.testing.assert_array_equal(found, graph.distances[:, :])


def policy_and_batch(episodes, environment):
    vocabulary = Vocabulary.count(["turn left right stop at the light"], 1)
    torch.manual_seed(0)
    policy = StreetSettings(hidden_size=16, teacher="supervised").build(len(vocabulary), 8, 0)
    examples = encode_examples(episodes, environment, vocabulary, 100)
    return policy.eval(), examples.batch(np.arange(len(episodes)))


def test_one_pass_gives_the_losses_of_a_rollout(store, environment):
    policy, batch = policy_and_batch(store.episodes("train")[:8], environment)
    batch = replace(batch, perturbation=Perturbation(torch.ones(8, 8), torch.tensor([1.0, -1] * 4)))
    fast, plain = policy.losses(environment, batch), BasePolicy.losses(policy, environment, batch)
    torch.testing.assert_close(values(fast), values(plain))


def test_a_name_outside_the_vocabulary_counts_only_where_its_place_is_seen(store, environment):
    episode, graph = store.episodes("dev")[0], store.graph("unseen")
    seen = graph.sight.place[graph.walk(episode.path, "")]
    here = next(graph.places.names[place] for place in seen[-1] if graph.places.names[place])
    losses = []
    for name in (here.partition(",")[0].upper(), "Qwert", "Yuiop"):
        told = replace(episode, instructions=(f"stop at {name}",))
        policy, batch = policy_and_batch([told], environment)
        losses.append(values(policy.losses(environment, batch))["loss"].item())
    assert losses[0] != losses[1] == losses[2]


def test_names_become_slots_and_come_back(store, environment):
    reader, episodes = PlaceReader(environment.world), store.episodes("train")
    hidden, vocabulary = reader.training(episodes, CopyingSettings(min_count=1))
    assert "inc" not in vocabulary.words and "placeslot0" in vocabulary.words
    assert sum("placeslot" in episode.instructions[0] for episode in hidden) > len(hidden) / 2
    for episode, slotted in zip(episodes, hidden, strict=True):
        said = reader.with_names(slotted, slotted.instructions)
        assert tokenize(said[0]) == tokenize(episode.instructions[0])


def scores(cli, work):
    rows = cli("sql", "FROM leaderboard", "--scores", Path(work, "scores"), "--json").json
    return {(row["run"], row["split"], row["metric"]): row["value"] for row in rows}


def test_the_recipe_trains_a_speaker_that_labels_routes_for_a_follower(cli, root):
    sets = [*TEMPLATES, *tiny("copying", "street"), "copying.rule_routes=20"]
    sets += "augmentation.count=30", "augmentation.min_steps=9", "augmentation.max_steps=12"
    sets += "evaluate.metrics=['bleu_4','name_accuracy']", "copying.max_generated=20"
    assert cli(*command("run", "map2seq", root, *sets, work="work"), "--workers", "1").status == 0
    found = scores(cli, "work")
    assert {("street", "dev", "tc"), ("street", "test", "kpa"), ("copying", "dev", "bleu_4")} <= {
        *found
    }
    own = wayword.open_store("work")
    labelled = [
        row
        for file in Path("work/store").glob("labelled/**/episodes.parquet")
        for row in read_parquet(file).to_pylist()
    ]
    assert len(labelled) == 30 and min(rows_of(n for r in labelled for n in r["path"])) >= BORDER
    # An untrained speaker's samples point at places at random.
    places, named = own.graph("seen").places, 0
    for row in labelled:
        at = own.graph("seen").positions[own.graph("seen").walk(row["path"], "")]
        passed = {proper_names(places)[place] for place in places.around(at).place}
        said = {
            name
            for _, name in find_names(tokenize(row["instructions"][0]), {*proper_names(places)})
        }
        assert said <= passed and "placeslot" not in row["instructions"][0]
        named += len(said)
    assert named > 10

    # Neither needs the work folder, or a region.
    speaker, follower = (
        next(Path("work/runs").glob(f"{n}/*/best.pt")) for n in ("copying", "street")
    )
    dev, data = root / "data/outdoor/map2seq_unseen/dev.json", ("--data", root / "data")
    assert cli("generate", speaker, "--routes", dev, *data, "--out", "said.json").status == 0
    against = "--dataset", dev, "--graphs", root / "data/outdoor/graph", "--follower", follower
    assert "tc" in cli("score", "said.json", *against, *data, "--json").json["metrics"]
    tried = "--on", "map2seq", "--perturb", "swap-sides,blank-views,noisy-views", "--sample", "4"
    rows = cli("evaluate", follower, *data, *tried, "--json").json
    assert len(rows) == 4 and all("tc" in row["metrics"] for row in rows)
    assert (
        cli("evaluate", speaker, *data, *tried[:3], "blank-views", "--metrics", "bleu_4").status
        == 0
    )
    cli("evaluate", follower, *data, *tried[:3], "block-edges").refused("go round")


def test_the_papers_policies_walk_the_streets(cli, root):
    sets = [*TEMPLATES, *tiny("discriminative", "generative"), "generative.pretrain_iterations=1"]
    outcome = cli(*command("run", "map2seq-policies", root, *sets, work="work"), "--workers", "1")
    assert outcome.status == 0, outcome.err
    assert {run for run, _, metric in scores(cli, "work") if metric == "tc"} == {
        "discriminative", "generative", "combined",
    }  # fmt: skip


def test_kefa_reads_facts_about_the_places_kinds(cli, root):
    write(
        Path("facts.csv"), (assertion("AtLocation", f"/c/en/{k}", "/c/en/city", 2) for k in KINDS)
    )
    write(Path("glove.txt"), (f"{word} 0.1 0.{n}" for n, word in enumerate((*KINDS, "city"))))
    sets = [*tiny("speaker"), "speaker.alignment_start=0", "speaker.max_generated=10"]
    sets += "ablation.seeds=[0]", "ablation.presets=['row9']", "evaluate.metrics=['bleu_4']"
    sets += (
        f"knowledge.{k}={Path(f).absolute()}"
        for k, f in (("conceptnet", "facts.csv"), ("glove", "glove.txt"))
    )
    outcome = cli(*command("run", "map2seq-ablation", root, *sets, work="work"), "--workers", "1")
    assert outcome.status == 0, outcome.err
    assert wayword.open_store("work").facts("cafe")[0].entity == "city"


def straight_on(messages):
    prompt = messages[-1]["content"]
    assert "streets" in messages[0]["content"] and re.search("traffic light|the street", prompt)
    ahead = re.search(r"^(\d+)\. Walk ahead", prompt, re.MULTILINE)
    return f"Action: {ahead[1] if ahead and prompt.count('- Walk') < 8 else 0}"


def test_an_llm_agent_walks_the_streets_as_text(cli, root):
    sets = f"agent.function={__name__}:straight_on", "evaluate.sample=4"
    outcome = cli(*command("run", "map2seq-agent", root, *sets, work="work"))
    assert outcome.status == 0, outcome.err
    walked = cli("sql", "SELECT len(route) AS nodes FROM routes", "--json").json
    assert len(walked) == 4 and min(row["nodes"] for row in walked) > 1


def test_own_features_of_the_panoramas_reach_every_region(cli, root, store):
    with h5py.File("own.hdf5", "w") as file:
        for number, name in enumerate(store.graph("streets").viewpoints):
            file[f"streets_{name}"] = np.full((36, 2), number, np.float32)
    sets = f"views={{file='{Path('own.hdf5').absolute()}'}}", "captions=null", "templates.count=1"
    assert (
        cli(*command("build", "map2seq", root, *sets, "templates.steps=[9,9]", work="work")).status
        == 0
    )
    own = wayword.open_store("work")
    for scan, name in (("seen", node(15, 15)), ("unseen", node(0, 0)), ("aside", node(0, 30))):
        assert (own.views(scan, name) == store.graph("streets").index[name]).all()
