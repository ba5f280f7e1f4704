"""Language-model agents, against servers on loopback."""

import base64
import io
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from urllib.request import urlopen

import pytest
from chat_server import Response, chat_server, completion
from drivers import until
from PIL import Image
from toy import episode, write_json

from wayword.scoring.inputs.markup import Markup
from wayword.training.agent.describer import instruction_in
from wayword.training.agent.follower import chosen_action

KEY = "sk-never-write-this-down"
ROOMS = {"A": "hall", "B": "kitchen", "C": "lounge", "D": "garage"}
ROUTES = ["ABCD", "DCBA", "AB", "CBA"]
REQUESTS = sum(map(len, ROUTES))
RECIPE = """
[episodes]
train = "Toy_train.json"
val_seen = "Toy_val_seen.json"
[captions]
[agent]
model = "toy"
key_variable = "TOY_KEY"
retries = 2
[evaluate]
splits = ["val_seen"]
metrics = ["sr", "pl", "cider"]
"""


def prompt_of(request):
    return request["messages"][1]["content"]


def right_action(prompt):
    """Walk on until the goal that the instruction names is underfoot."""
    goal, here = re.search(r"to the (\w+)\.", prompt)[1], re.search(r"Ahead: in the (\w+)", prompt)
    if here[1] == goal:
        return 0
    order = list(ROOMS.values())
    side = "east" if order.index(goal) > order.index(here[1]) else "west"
    return int(re.search(rf"^(?:- Place )?(\d+)\. .*looking {side}", prompt, re.MULTILINE)[1])


def oracle(request):
    return completion(f"Not Action: 9, I think.\n**Action:** {right_action(prompt_of(request))}")


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("TOY_KEY", KEY)
    with chat_server(oracle) as running:
        yield running


@pytest.fixture
def command(line, server):
    sides = {3: "east", 9: "west"}
    for scan in "st":
        captions = {
            name: {
                str(view): {
                    "global_cap": f"in the {room} looking {sides.get(view % 12, 'about')}",
                    "dense_cap": [],
                }
                for view in range(36)
            }
            for name, room in ROOMS.items()
        }
        write_json(line.folder / f"captions/{scan}.json", captions)
    line.write_split(episode(1, "BCD", "Pass the sofa."), episode(2, "CB", "Find the oven."))
    scored = (episode(n, p, f"Go to the {ROOMS[p[-1]]}.") for n, p in enumerate(ROUTES, 11))
    line.write_split(*scored, split="val_seen")
    line.recipe.write_text(RECIPE)

    def made(*sets):
        own = [each if "." in each.partition("=")[0] else f"agent.{each}" for each in sets]
        return line.command("run", f"agent.base_url={server.url}", *own)

    return made


@pytest.fixture
def run(cli, command):
    return lambda *sets: cli(*command(*sets))


@pytest.fixture
def sql(cli, line):
    return lambda query: cli("sql", query, "--scores", line.work / "scores", "--json").json


def success(outcome):
    (scores,) = outcome.json["scores"]
    return scores["metrics"]["sr"]


@pytest.mark.parametrize(
    ("reply", "action"),
    [
        ("Action: 1 is the stairs, so no.\nAction: 2", 2),
        ("**Action:** `2`.", 2),
        ('{"action": 0}', 0),
        ("<think>Action: 1</think>", None),
        ("Action: 1\nOr rather, Action: 7", None),
        ("Action: -1", None),
        ("Action: 1.5", None),
        ("Its reaction: 1 step back", None),
    ],
)
def test_the_last_action_is_the_choice(reply, action):
    assert chosen_action(reply, [0, 1, 2]) == action


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        ("<think>Hm.</think>So:\n**Instruction:** Go\nleft.", "Go left."),
        ("Go left.<|eot_id|>", "Go left."),
        ('"Go left."', "Go left."),
        ("Go **left**.", "Go left."),
        ("<think>It may be:\nInstruction: Go left.", None),
        ("Sure! Here it is:\n\nGo left.", None),
        ("Go left \ud83d", "Go left"),
        pytest.param("Go left. " * 2000, None, id="endless"),
        (" \n", None),
    ],
)
def test_a_speakers_instruction_is_what_the_scorer_would_read(reply, text):
    assert instruction_in(reply, Markup(["Pass the sofa."])) == text


@pytest.mark.parametrize("template", ["steps", "map"])
def test_an_agent_is_scored_and_pays_once(run, server, sql, line, template):
    assert success(run(f"template={template}")) == 1
    assert len(server.requests) == REQUESTS and server.headers["Authorization"] == f"Bearer {KEY}"
    again = run(f"template={template}", "concurrency=2").json
    assert not any(step["built"] for step in again["steps"])
    assert success(run(f"template={template}", "prompt_price=2", "reply_price=30")) == 1
    assert len(server.requests) == REQUESTS
    (costs,) = sql("FROM costs")
    assert (costs["requests"], costs["prompt_tokens"]) == (REQUESTS, 100 * REQUESTS)
    assert costs["cost"] == pytest.approx(REQUESTS * (100 * 2 + 10 * 30) / 1e6)
    steps = sql("FROM transcripts WHERE item = '11_0' ORDER BY step")
    assert [row["viewpoint"] for row in steps] == list("ABCD")
    assert "Go to the garage." in steps[0]["prompt"] and steps[-1]["reply"].endswith("0")


def test_a_changed_recipe_pays_only_for_new_prompts(run, server, line):
    run("evaluate.sample=2")
    sampled = len(server.requests)
    assert 0 < sampled < REQUESTS and success(run()) == 1 and len(server.requests) == REQUESTS
    assert success(run("name=other")) == 1 and len(server.requests) == REQUESTS
    assert success(run("model=larger")) == 1 and len(server.requests) == 2 * REQUESTS
    with chat_server(lambda _: completion("Action: 0")) as another:
        assert success(run(f"base_url={another.url}")) == 0.25
        run("server=mine")
        assert success(run("server=mine", f"base_url={another.url}")) == 1


def test_a_choice_on_the_map_walks_every_step_of_the_way(run, server, sql):
    def there_and_back(request):
        prompt = prompt_of(request)
        if "You are at place 1" in prompt and "to place" in prompt:
            return completion("Action: 0")
        unvisited = re.search(r"only seen:\n- Place (\d+)", prompt)
        return completion(f"Action: {unvisited[1] if unvisited else 1}")

    server.behave = there_and_back
    run("template=map")
    assert sql("SELECT route FROM routes WHERE item = '11_0'") == [{"route": list("ABCDCBA")}]
    first = next(prompt_of(r) for r in server.requests if "to the garage" in prompt_of(r))
    assert "lounge" not in first and "Place 3" not in first


def test_an_unreadable_reply_is_asked_for_again_once(cli, command, server, sql):
    def mumble(request):
        if "kitchen." in prompt_of(request) and len(request["messages"]) > 2:
            return oracle(request)
        return completion("I would rather not choose.")

    server.behave = mumble
    summary = cli(*(part for part in command() if part != "--json")).out
    assert "Unreadable: 8, which ended 3 of the episodes." in summary
    (costs,) = sql("FROM costs")
    assert (costs["requests"], costs["unreadable"], costs["gave_up"]) == (10, 8, 3)
    assert sql("SELECT sum(pl) AS metres FROM items") == [{"metres": 2}]


@pytest.mark.slow
def test_passing_errors_are_retried(run, server):
    faults = iter(
        [
            Response({}, 429, (("retry-after-ms", "10"),)),
            Response({}, 503),
            None,
            completion("Action: 0")._replace(sent=0.5),
            Response({"error": "the provider went away"}),
            completion("Action: 0", "abort"),
            completion(None, reply_tokens=0),
            "slow",
        ]
    )

    def unsteady(request):
        fault = next(faults, oracle(request))
        return time.sleep(3) if fault == "slow" else fault

    server.behave = unsteady
    assert success(run("retries=8", "timeout=2")) == 1 and len(server.requests) >= REQUESTS + 8


@pytest.mark.parametrize("fault", [None, Response({"error": f"Bad key {KEY}"}, 401)])
def test_what_the_server_failed_is_never_scored(run, server, line, fault):
    count = itertools.count()
    server.behave = lambda request: oracle(request) if next(count) < 5 else fault
    outcome = run("retries=0").refused("nothing was scored")
    assert outcome.status == 7 and not list(line.work.glob("scores/scoring-*"))
    server.requests.clear()
    server.behave = lambda request: completion(f"{KEY} Action: {right_action(prompt_of(request))}")
    assert success(again := run()) == 1 and len(server.requests) == REQUESTS - 5
    files = (file for file in line.work.rglob("*") if file.is_file())
    assert not any(KEY.encode() in file.read_bytes() for file in files)
    assert KEY not in outcome.err + again.err + again.out


def test_episodes_go_at_their_own_pace(run, server):
    others_done = threading.Event()

    def one_is_slow(request):
        if "to the garage" in prompt_of(request):
            assert others_done.wait(60)
        elif sum("to the garage" not in prompt_of(r) for r in server.requests) == REQUESTS - 4:
            others_done.set()
        return oracle(request)

    server.behave = one_is_slow
    assert success(run("concurrency=2", "retries=0")) == 1


def test_a_budget_stops_the_run_with_nothing_lost(run, server):
    prices = "prompt_price=0", "reply_price=1e5", "max_tokens=10"  # each reply costs 1
    for _ in range(2):
        assert run(*prices, "budget=6.5").refused("raise agent.budget").status == 8
        assert len(server.requests) == 6
    assert success(run(*prices, "budget=13")) == 1 and len(server.requests) == REQUESTS


def test_a_dry_run_estimates_and_sends_nothing(cli, command, run, server, line):
    def estimate():
        found = cli(*command("prompt_price=1", "reply_price=2"), "--dry-run").json["estimates"]
        return [(each["requests"], each["cost"] > 0) for each in found]

    assert estimate() == [(REQUESTS, True)] and not server.requests
    assert not (line.work / "store").exists()
    run("max_steps=15", "token_budget=2000", "concurrency=1").refused("budget")
    assert estimate() == [(REQUESTS - len(server.requests), True)] and server.requests


def test_nothing_goes_where_the_user_did_not_say(cli, run, server, line, monkeypatch):
    with chat_server(oracle) as elsewhere:
        for name in ("OPENAI_BASE_URL", "HTTP_PROXY", "http_proxy"):
            monkeypatch.setenv(name, elsewhere.url)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        cli(*line.command("run")).refused("agent.base_url")
        server.behave = lambda _: Response({}, 307, (("Location", elsewhere.url),))
        assert run("retries=0").status == 7 and server.requests
        assert not elsewhere.requests
    secret = run(f"base_url=http://me:{KEY}@127.0.0.1:1/v1").refused("credentials")
    assert KEY not in secret.err


def test_a_function_and_a_template_of_ones_own(cli, command, line, sql):
    Path("my_agent.py").write_text(
        "def ask(messages):\n    return 'Action: ' + messages[-1]['content'].split()[-1]\n"
    )
    Path("mine.jinja").write_text(cli("template", "steps").out + " {{ 1 if step == 0 else 0 }}")
    own = line.command("run", "agent.function=my_agent:ask", "agent.template=mine.jinja")
    assert cli(*own).status == 0
    assert sql("SELECT sum(pl) AS metres FROM items") == [{"metres": 8}]
    assert sql("SELECT requests, prompt_tokens FROM costs") == [
        {"requests": 8, "prompt_tokens": None}
    ]
    Path("mine.jinja").write_text("{{ instruction | upper }} 0")
    assert cli(*own).json["scores"][0]["metrics"]["pl"] == 0
    for text, cause in {
        "{{ goal }}": "'goal' is undefined",
        "{{ step.__class__ }}": "unsafe",
        "Go by {instruction}.": "never prints the instruction",
        "": "never prints the instruction",
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}": "recursion",
        "{{ instruction }}{% set actions = 3 %}": "must set actions",
        '{{ "a" * 10**10 }}': "passes the limit",
        "{% for a in range(9999) %}{{ instruction * 999 }}{% endfor %}": "prints over",
    }.items():
        Path("mine.jinja").write_text(text)
        cli(*own).refused("mine.jinja", cause)


def test_a_template_attaches_the_candidates_views(run, server, line):
    Path("views.jinja").write_text(
        "{% for n in neighbours %}{{ instruction }}{{ image(n.sight) }}{% endfor %}"
    )
    server.behave = lambda _: completion("Action: 0")
    run("template=views.jinja").refused("[images]")
    line.write_skyboxes()
    sizes = "images.folder=scans", "images.width=32", "images.height=24"
    assert run("template=views.jinja", *sizes).status == 0
    parts = max((request["messages"][0]["content"] for request in server.requests), key=len)
    assert [part["type"] for part in parts] == ["text", "image_url"] * 2
    first, second = (base64.b64decode(p["image_url"]["url"].split(",")[1]) for p in parts[1::2])
    assert first != second and Image.open(io.BytesIO(first)).size == (32, 24)


def test_the_same_section_is_a_speaker(run, server, sql):
    def describe(request):
        goal = re.findall(r"Stop\. Ahead: in the (\w+)", prompt_of(request))[-1]
        return completion(f"Instruction: Go to the {goal}.")

    server.behave = describe
    assert run("role=speaker", "examples=2").json["scores"][0]["metrics"]["cider"] > 5
    assert sql("SELECT text FROM texts WHERE path_id = '11'") == [{"text": "Go to the garage."}]
    for prompt in map(prompt_of, server.requests):
        assert "Pass the sofa." in prompt and "Find the oven." in prompt and "Go to" not in prompt


@pytest.mark.slow
def test_a_speakers_file_scores_the_same_by_the_command(cli, run, server, sql, line):
    replies = ["Go to the **hall**.<|eot_id|>", '"Go to the kitchen."', "<think>The route"]
    server.behave = lambda request: completion(replies[prompt_of(request).count("Walk") % 3])
    (ran,) = run("role=speaker").json["scores"]
    texts = {row["text"] for row in sql("FROM texts")}
    assert len(texts) > 1 and texts <= {"Go to the hall.", "Go to the kitchen.", ""}
    options = "--dataset", line.folder / "Toy_val_seen.json", "--metrics=cider", "--no-save"
    assert cli("score", ran["predictions"], *options, "--json").json["metrics"] == ran["metrics"]


@pytest.mark.slow
def test_a_budget_covers_all_of_a_runs_splits(run, server, line):
    line.write_split(episode(21, "BC", "Go to the lounge."), split="more")
    splits = "episodes.more=Toy_more.json", "evaluate.splits=more,val_seen"
    prices = "prompt_price=0", "reply_price=1e5", "max_tokens=10"  # each reply costs 1
    assert run(*splits, *prices, "budget=6.5").status == 8 and len(server.requests) == 6


def started(command):
    code = "from wayword.workflows.cli import main; main()"
    arguments = [sys.executable, "-c", code, *map(str, command)]
    return subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True)


def says(process, words):
    return any(words in text for text in process.stderr)


@pytest.mark.slow
def test_a_second_run_waits_for_the_first(command, server):
    may_answer = threading.Event()
    server.behave = lambda request: may_answer.wait(120) and oracle(request)
    with started(command()) as first:
        until(lambda: server.requests)
        with started(command()) as second:
            assert says(second, "Waiting for another process")
            may_answer.set()
            assert (first.wait(), second.wait()) == (0, 0)
    assert len(server.requests) == REQUESTS


@pytest.mark.slow
def test_ctrl_c_says_what_it_waits_for_and_a_second_one_leaves(command, server):
    released = threading.Event()
    server.behave = lambda _: released.wait(300) and None
    # A shell's background job would otherwise pass on that it ignores the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with started(command()) as process:
        signal.signal(signal.SIGINT, before)
        until(lambda: len(server.requests) == len(ROUTES))
        process.send_signal(signal.SIGINT)
        assert says(process, "Waiting for the replies under way")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    released.set()
    assert len(server.requests) == len(ROUTES)


def test_a_sweep_has_a_run_for_each_template_and_seed(cli, command, server, sql):
    _, *options = command("temperature=0.7")
    assert cli("sweep", *options, "--over=agent.template=steps,map", "--seeds=0,1").status == 0
    assert len(sql("SELECT DISTINCT run FROM leaderboard")) == 4
    assert {request["seed"] for request in server.requests} == {0, 1}


@pytest.mark.slow
def test_a_killed_run_resumes(command, run, server, line):
    count = itertools.count()
    stalled = threading.Event()
    server.behave = lambda request: (
        oracle(request) if next(count) < 7 else stalled.wait(120) and None
    )
    with started(command()) as process:
        until(lambda: len(list(line.work.glob("replies/*/*.json"))) == 7)
        process.send_signal(signal.SIGKILL)
    stalled.set()
    answered = []
    server.behave = lambda request: answered.append(request) or oracle(request)
    assert success(run()) == 1 and len(answered) == REQUESTS - 7


@pytest.mark.slow
def test_a_real_model_on_a_real_server(run, line):
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.txt", "model.safetensors"]
    model = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=patterns)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve = [Path(sys.executable).with_name("transformers"), "serve", model, "--device=cpu"]
    serve += "--host=127.0.0.1", f"--port={port}"

    def healthy():
        assert process.poll() is None
        try:
            return json.load(urlopen(f"http://127.0.0.1:{port}/health"))
        except OSError:
            return None

    with subprocess.Popen(serve, env=os.environ | {"HF_HUB_OFFLINE": "1"}) as process:
        try:
            until(healthy)
            sets = f"base_url=http://127.0.0.1:{port}/v1", f"model={model}", "concurrency=1"
            outcome = run(*sets, "max_tokens=12", "max_steps=2", "evaluate.sample=2")
        finally:
            process.kill()
    # So small a model cannot answer in so few tokens, and that is no score.
    assert outcome.refused("nothing was scored").status == 7
    replies = [json.loads(file.read_text()) for file in line.work.glob("replies/*/*.json")]
    assert len(replies) == 4 and len({row["model"] for row in replies}) == 1
    assert all(row["prompt_tokens"] > 100 and 0 < row["reply_tokens"] <= 12 for row in replies)
    assert any(re.search("[a-z]{3}", row["text"]) for row in replies)
