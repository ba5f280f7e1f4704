"""An LLM agent's episodes, stepped from Python and exported."""

import copy
import json
import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import pytest
from toy import episode, write_json, write_lines

import wayword
from wayword import FeatureStore, WaywordError
from wayword.training.agent.follower import chosen_action
from wayword.training.data.verbaliser import move_text

ROOMS = {"A": "hall", "B": "kitchen", "C": "lounge", "D": "garage", "E": "porch"}
RECIPE = """
episodes = { train = "Toy_train.json", val_unseen = "Toy_val_unseen.json" }
captions = {}
agent = { concurrency = 1 }
evaluate = { splits = ["val_unseen"] }
"""
# Kept replies are found by these very characters.
RELEASED_PROMPT = """Instruction: Go to the garage.

Your steps so far:
- Turn right 90 degrees and walk 2.0 m, towards: a hall with the view 15

Ahead: a kitchen with the view 15
To the right: a kitchen with the view 18
Behind: a kitchen with the view 21
To the left: a kitchen with the view 12

Actions:
0. Stop here.
1. Turn right 180 degrees and walk 2.0 m, towards: a kitchen with the view 21 (already visited)
2. Walk ahead 2.0 m, towards: a kitchen with the view 15
3. Turn left 63 degrees and walk 2.2 m, towards: a kitchen with the view 13

Think briefly about how much of the instruction you have done. Then end with a line "Action: N"."""


@pytest.fixture
def house(line):
    """A to D lie in a line, and E is a way round from B to C. Scan t is held out."""
    places = {name: (2 * i, 0, 0) for i, name in enumerate("ABCD")} | {"E": (3, 2, 0)}
    captions = {
        name: {str(view): {"global_cap": f"a {room} with the view {view}"} for view in range(36)}
        for name, room in ROOMS.items()
    }
    for scan, split in (("s", "train"), ("t", "val_unseen")):
        line.write_graph(scan, places, ["AB", "BC", "CD", "BE", "EC"])
        write_json(line.folder / f"captions/{scan}.json", captions)
        routes = episode(1, "ABCD", "Go to the garage."), episode(2, "DCB", "Back.", "Kitchen.")
        line.write_split(*(route | {"scan": scan} for route in routes), split=split)
    line.recipe.write_text(RECIPE)
    return line


@pytest.fixture
def store(cli, house):
    assert cli(*house.command("build")).status == 0
    return wayword.open_store(house.work)


def taught(chat):
    """Follow the teacher, and return each step's messages with its reply."""
    steps = []
    while not chat.done:
        steps.append([*chat.messages, {"role": "assistant", "content": chat.teacher}])
        chat.step(chat.teacher)
    return steps


def walked(chat):
    return "".join(step[0] for step in chat.prediction["trajectory"])


def exported(cli, house, *options, sets=()):
    assert cli(*house.command("export-chats", *sets), "--out=chats.jsonl", *options).json
    rows = [json.loads(line) for line in Path("chats.jsonl").read_text().splitlines()]
    assert all(row.keys() == {"messages"} for row in rows)
    return [row["messages"] for row in rows]


def test_one_prompt_serves_a_run_the_export_and_the_environment(cli, house, store):
    chats = store.chats("train")
    steps = [step for item in chats.ids for step in taught(chats.episode(item))]
    assert chats.ids == ["1_0", "2_0", "2_1"] and steps[1][1]["content"] == RELEASED_PROMPT
    assert exported(cli, house) == steps

    Path("oracle.py").write_text(
        "ASKED = []\ndef reply(messages, episode):\n"
        "    ASKED.append(messages)\n    right = episode.teacher\n"
        "    episode.step('Action: 0')\n    return right"
    )
    (score,) = cli(*house.command("run", "agent.function=oracle:reply")).json["scores"]
    assert score["metrics"]["ndtw"] == 1
    assert [step[:-1] for step in steps] == sys.modules.pop("oracle").ASKED

    environment = store.environment("train", features=False)
    seen = environment.step(environment.reset().teacher)
    assert environment.describe()[0] == f"{steps[1][0]['content']}\n\n{RELEASED_PROMPT}"
    environment.step(seen.teacher)
    assert environment.describe()[0].endswith(steps[2][1]["content"])


def test_a_function_that_reads_the_episode_is_asked_for_each_one(cli, house):
    routes = episode(1, "BC", "Go."), episode(2, "BE", "Go.")
    house.write_split(*(route | {"scan": "t"} for route in routes), split="val_unseen")
    Path("planner.py").write_text("def reply(episode):\n    return episode.teacher")
    (score,) = cli(*house.command("run", "agent.function=planner:reply")).json["scores"]
    assert score["metrics"]["ne"] == 0 and sys.modules.pop("planner")


@pytest.mark.parametrize("template", ["steps", "map", "short"])
def test_the_teacher_recovers_and_the_metrics_are_the_scorers(store, template):
    chat = store.chats("val_unseen", template).episode("1_0")
    chat.step(chat.teacher)
    with pytest.raises(WaywordError, match="no metrics yet"):
        chat.metrics  # noqa: B018
    chat.step(chat.options[-1] if template != "short" else "left")
    taught(chat)
    assert walked(chat) in ("ABEBCD", "ABECD") and chat.teacher is None
    assert chat.metrics["sr"] == 1 and chat.metrics["spl"] == pytest.approx(6 / chat.metrics["pl"])
    with pytest.raises(WaywordError, match="is done"):
        chat.step("Action: 0")


def test_moves_and_the_teacher_are_those_of_the_batched_environment(generated):
    store, draws = FeatureStore(generated), random.Random(0)
    environment = store.environment("val_seen", features=False, max_steps=12)
    seen, every = environment.reset(environment.ids[:40]), store.chats("val_seen", max_steps=12)
    chats = [every.episode(item) for item in seen.instr_id]
    while not seen.done.all():
        actions = [0] * len(chats)
        for n, chat in enumerate(chats):
            if not chat.done:
                fields = seen.candidate_turn, seen.candidate_elevation, seen.candidate_distance
                moves = list(map(move_text, *(f[n][seen.valid[n]].tolist() for f in fields)))
                assert [each.move for each in chat.walk.neighbours] == moves[1:]
                assert chat.teacher == f"Action: {seen.teacher[n]}"
                actions[n] = chat.step(draws.choice([chat.teacher, *chat.wrong_moves[:1]]))
        seen = environment.step(actions)
    assert [chat.prediction for chat in chats] == environment.trajectories()


def test_the_short_chat_only_grows(store):
    chat = store.chats("train", "short").episode("1_0")
    assert chat.step("Go east, I think.") is None and "right" in chat.prompt
    steps = taught(chat)
    assert all(later[: len(step)] == step for step, later in pairwise(steps))
    assert [message["content"] for message in chat.messages[4:7]] == [
        "right",
        "ahead: kitchen 2m\nleft: kitchen 2m\nSeen: back. Step 2",
        "ahead",
    ]
    assert walked(chat) == "ABCD" and chat.messages[-1]["content"] == "stop"


@pytest.mark.parametrize(
    ("reply", "name"),
    [
        ("left", "left"),
        (" **Left 2.**\n", "left 2"),
        ("<think>left</think>So, action: STOP", "stop"),
        ("not left", None),
        ("left, or left 2", None),
        ("Action: 1", None),
    ],
)
def test_a_named_move_is_the_whole_answer(reply, name):
    assert chosen_action(reply, ["stop", "left", "left 2"]) == name


def test_episodes_are_copied_pickled_and_stepped_side_by_side(store):
    chats = store.chats("train", "short")
    chat = chats.episode("1_0")
    chat.step("right")
    assert taught(copy.deepcopy(chat)) and walked(chat) == "AB"
    pickled = pickle.dumps(chat)
    assert len(pickled) < 2000
    code = "import pickle, sys; c = pickle.load(sys.stdin.buffer); c.step('stop')\n"
    code += "print(c.metrics['pl'], 'torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], input=pickled, capture_output=True)
    assert done.stdout.split() == [b"2.0", b"False"], done.stderr

    def played(item):
        return taught(chat := chats.episode(item)), chat.metrics

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(played, chats.ids * 20)) == list(map(played, chats.ids)) * 20


def test_bad_input_is_named(store):
    for call, cause in (
        (lambda: store.chats("train").episode(1), "'1_0'"),
        (lambda: store.chats("train").episode("1_0").step(1), "text"),
        (lambda: store.chats("train", max_steps=0), "max_steps"),
        (lambda: store.chats("train", "long"), "short"),
        (lambda: store.chats("test"), "val_unseen"),
    ):
        with pytest.raises(WaywordError, match=cause):
            call()


def test_perturbations_reach_the_chats(store):
    def under(name):
        return store.perturbed("val_unseen", name)

    blank = under("blank-views").chats("val_unseen").episode("1_0")
    assert "hall" not in blank.prompt and pickle.loads(pickle.dumps(blank)).prompt == blank.prompt
    blocked = under("block-edges")
    chat = blocked.chats("val_unseen").episode("1_0")
    assert "towards: a kitchen with the view 15" not in taught(chat)[1][1]["content"]
    assert walked(chat) == "ABECD" and chat.metrics["spl"] == pytest.approx(1)
    environment = blocked.environment("val_unseen", features=False)
    seen = environment.step(environment.reset(["1_0"]).teacher)
    assert seen.teacher.tolist() == [3] and "\n2. " not in environment.describe()[0]
    with pytest.raises(WaywordError, match="are 0, 1, 3"):
        environment.step([2])


def test_on_reverie_the_last_question_is_the_object(cli, house):
    for scan, split in (("s", "train"), ("t", "val_unseen")):
        route = episode(1, "ABC", "Dust the piano.", scan=scan)
        house.write_split(route | {"id": "1_7", "objId": 7, "ix": 0}, split=split)
    objects = {
        name: {"name": "secret", "visible_pos": [view], "bbox2d": [[0, 0, 99, 99]]}
        for name, view in (("5", 15), ("7", 12))
    }
    write_json(house.folder / "BBoxes.json", {"s_C": objects, "t_C": objects})
    box = {"viewpoint": "C", "view": 12, "label": "piano", "score": 0.9, "box": [0, 0, 90, 90]}
    write_lines(house.folder / "found.jsonl", (json.dumps(box | {"scan": s}) for s in "st"))
    Path("finder.py").write_text("def reply(episode):\n    return episode.teacher")
    sets = "objects.file=BBoxes.json", "evaluate.objects=BBoxes.json", "detections.file=found.jsonl"
    (score,) = cli(*house.command("run", *sets, "agent.function=finder:reply")).json["scores"]
    assert score["metrics"]["rgspl"] == 1 and sys.modules.pop("finder")

    chat = wayword.open_store(house.work).chats("val_unseen", "short").episode("1_7_0")
    for reply in ("right", "ahead", "stop"):
        chat.step(reply)
    assert "2. piano, left, in this view: a lounge with the view 12" in chat.prompt
    assert "secret" not in chat.prompt and chat.teacher == "Action: 2"
    chat.step("Action: 1")
    assert (chat.metrics["sr"], chat.metrics["rgs"]) == (1, 0)


def test_the_speakers_role(cli, house, store):
    chat = store.chats("train", role="speaker").episode("2")
    asked = chat.messages
    assert chat.teacher == "Back." and chat.step("Instruction: Kitchen.") == "Kitchen."
    assert chat.done and chat.metrics["rouge_l"] == 1
    rows = exported(cli, house, sets=["agent.role=speaker"])
    assert rows[1:] == [
        [*asked, {"role": "assistant", "content": t}] for t in ("Back.", "Kitchen.")
    ]


def test_no_wrong_move_is_exported_as_a_reply_to_learn(cli, house, store):
    chats = store.chats("train", "short")
    plain = exported(cli, house, sets=["agent.template=short"])
    assert plain == [taught(chats.episode(item))[-1] for item in chats.ids]
    rows = exported(cli, house, "--astray=1", sets=["agent.template=short"])
    assert rows == exported(cli, house, "--astray=1", sets=["agent.template=short"])
    astray = [row for row in rows if row not in plain]
    assert len(astray) >= 2
    for row in astray:
        (chat,) = (c for c in map(chats.episode, chats.ids) if c.messages == row[:2])
        for message in row[2::2]:
            assert (message["content"] != chat.teacher) == (message.get("weight") == 0)
            chat.step(message["content"])
        assert chat.metrics["ne"] == 0 and any("weight" in message for message in row)
    steps, more = exported(cli, house), exported(cli, house, "--astray=1")
    assert len(more) > len(steps) and [row for row in more if row in steps] == steps
    assert not any("weight" in message for row in more for message in row)


def test_an_export_is_refused_whole(cli, house):
    def refused(*options, sets=(), cause):
        cli(*house.command("export-chats", *sets), "--out=chats.jsonl", *options).refused(cause)

    refused("--split=val_unseen", cause="held out")
    refused("--split=more", sets=["episodes.more=Toy_val_unseen.json"], cause="held out")
    refused("--split=lost", cause="has no lost")
    refused("--labelled", cause="[augmentation]")
    refused(sets=["agent.max_steps=3"], cause="agent.max_steps")
    house.write_split(episode(1, "A", "Go."))
    refused(cause="does not give the right replies")
    assert not list(Path().glob("chats*"))
