"""The answers and the guards of `wayword serve`, and a study from its plan to its analysis."""

import io
import json
import math
import shutil
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from serving import Client, serving, three_models

import wayword
from wayword.features.text import tokenize, wording
from wayword.scoring import Scorer
from wayword.workflows.serve import dealer, guard
from wayword.workflows.serve.dealer import blinded, deal
from wayword.workflows.serve.guard import Site
from wayword.workflows.serve.study import (
    Participant,
    StudyPlan,
    read_participants,
    read_plan,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    return three_models(tmp_path_factory.mktemp("three"))


@pytest.fixture(scope="module")
def store(three):
    return wayword.open_store(three / "work")


@pytest.fixture(scope="module")
def page(three):
    with serving("--work", three / "work") as client:
        yield client


def asked(store, route):
    """Return a route as the page's address holds it."""
    stops = [store.graph(route.scan).index[name] for name in route.path]
    heading, text = math.degrees(route.heading), route.instructions[0]
    return {"scan": route.scan, "stops": stops, "heading": heading, "text": text}


def test_the_answers_are_those_of_the_python_api(page, three, store):
    follower, speaker, checker = (
        wayword.load(three / f"work/runs/{name}/newest.pt")
        for name in ("map", "transformer", "checker")
    )
    for route in store.episodes("val_unseen")[:3]:
        state, graph = asked(store, route), store.graph(route.scan)
        scan, path, heading, (text, *_) = route.scan, route.path, route.heading, route.instructions
        walked = page("follow", model="map", **state)
        names = [graph.viewpoints[node] for node in walked["nodes"]]
        assert names == follower.follow(store, scan, path[0], heading, text)
        environment = follower.environment(store.snapshot, [scan])
        own = wayword.Episode("1", scan, tuple(names), heading, ())
        ((log,),) = follower.log_probabilities(environment, [own], [[text]])
        assert np.log(walked["chances"]).sum() == pytest.approx(log, abs=1e-4)
        assert walked["steps"][-1][1] in store.captions(scan, names[-1])
        said = page("describe", model="transformer", **state)
        assert said == speaker.describe(store, scan, path, heading, decoding={})
        checked, verdict = (
            page("check", model="checker", **state),
            checker.check(store, scan, path, heading, text),
        )
        assert (checked["claims"], checked["flagged"]) == (len(verdict.claims), len(verdict.spans))
        assert page("score", **state, trail=state["stops"])["sr"] == 1
        assert page("score", **state, trail=state["stops"][:1])["sr"] == 0
        ends = page("route", scan=scan, stops=state["stops"][:: len(path) - 1])["nodes"]
        assert ends == graph.shortest_path(state["stops"][0], state["stops"][-1])


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("route", {"scan": "../../data"}, "has no ../../data"),
        ("route", {"stops": [-1]}, "Choose viewpoints"),
        ("route", {"stops": [0] * 501}, "at most 500"),
        ("route", {"stops": [0, 8] * 200}, "over 500 viewpoints"),
        ("route", {"heading": 1e9}, "heading"),
        ("sight", {"trail": [99]}, "Choose viewpoints"),
        ("follow", {"text": "a " * 1001}, "at most 2000 characters"),
        ("follow", {"text": " "}, "is empty"),
        ("follow", {"text": "Gehen Sie nach links."}, "does not know most"),
        ("follow", {"model": "checker"}, "No policy is named"),
    ],
)
def test_a_bad_request_is_told_why(page, name, change, words):
    reply = page.post(name, **{"scan": "house2", "stops": [0], "model": "map"} | change)
    assert reply.status_code in (400, 422) and words in reply.json()["error"]


def test_it_answers_only_its_own_name_and_its_own_page(page):
    own = page.root.rstrip("/")
    assert page.link == page.root and page.get(Host="localhost:9").ok
    for host in ("elsewhere.example", "127.0.0.1.elsewhere.example", "localhost:1@a.example", ""):
        assert page.get(Host=host).status_code == 403
    assert page.post("index", {"Origin": own, "Sec-Fetch-Site": "same-origin"}).ok
    for origin in ("http://elsewhere.example", "null", "http://127.0.0.1:1"):
        assert page.post("index", {"Origin": origin}).status_code == 403
    linked = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}
    assert page.get(**linked).ok
    assert page.get("api/panorama?scan=house2&node=0", **linked).status_code == 403
    policy = page.get().headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    for path in ("docs", "openapi.json", "work/store/store.json", "%2e%2e/data/three.toml"):
        assert page.get(path).status_code == 404


def test_sizes_and_rates_have_limits(three, monkeypatch):
    with serving("--work", three / "work", three / "packs/map") as page:
        assert page.post("route", text="a" * guard.MAX_BODY).status_code == 413
        endless = page.session.post(f"{page.root}api/index", data=iter([b"{}"]), timeout=60)
        assert endless.status_code == 413
        monkeypatch.setattr(guard, "RATE", 0.01)
        monkeypatch.setattr(guard, "BURST", 5.5)
        assert [page.post(f"index?you={n}").status_code for n in range(7)] == [200] * 5 + [429] * 2


def test_any_other_address_needs_its_secret(cli, three):
    with serving("--work", three / "work", "--url=HTTPS://Lab.example:443/") as page:
        secret = page.link.removeprefix("https://lab.example/").rstrip("/")
        assert len(secret) >= 22 and "/" not in secret
        assert page.post("index", {"Host": "lab.example", "Origin": "https://lab.example"}).ok
        assert page.get(Host="other.example").status_code == 403
        for wrong in ("", secret[:-1] + "/", secret.swapcase() + "/", "%C3%A9/"):
            stranger = Client(page.root.replace(f"{secret}/", wrong))
            assert stranger.get().status_code == stranger.post("index").status_code == 403
    assert Site.at("192.0.2.7", 81, None, "s").root == "/s/"
    assert Site.at("2001:db8::7", 81, None, "s").knows("[2001:db8::7]:81")
    with pytest.raises(wayword.WaywordError, match="--url"):
        Site.at("0.0.0.0", 81, None, "s")
    cli("serve", "--url=lab.example").refused("such as https://")


def test_packs_and_a_data_folder_need_no_work_folder_and_show_its_panoramas(three, tmp_path):
    data = Path(shutil.copytree(three / "data", tmp_path / "data"))
    (data / "panoramas/house2").mkdir(parents=True)
    # Red rises from 0 behind the camera, through 128 ahead, clockwise.
    pixels = np.zeros((64, 128, 3), np.uint8)
    pixels[..., 0] = np.arange(128) * 2 + 1
    for entry in json.loads((data / "connectivity/house2_connectivity.json").read_text()):
        Image.fromarray(pixels).save(data / f"panoramas/house2/{entry['image_id']}.png")
    with serving(three / "packs/map", "--data", data, "--scan=house2") as page:
        assert page("index") == {"scans": [["house2", ""]], "models": [["map", "policy"]]}
        state = {"scan": "house2", **page("example", scan="house2")}
        assert page("follow", model="map", text="Turn left.", **state)["pictured"]
        assert page("sight", **state, trail=[0])["captions"] is None
        red = np.array(Image.open(io.BytesIO(page.get("api/panorama?scan=house2&node=0").content)))
    middles = red[len(red) // 2, red.shape[1] // 24 :: red.shape[1] // 12, 0]
    assert middles[[0, 3, 9]] == pytest.approx([128, 192, 64], abs=4)


def test_one_instruction_is_printed_in_words_and_any_route_is_drawn(cli, three, store):
    typed = "navigate", three / "packs/map", "--work", three / "work", "--scan=house2"
    typed += ("--instruction=Turn right and enter the kitchen.",)
    lines = cli(*typed, "--start=house2v00", "--plot=r.svg").out.splitlines()
    names, moves, sights = zip(*(line.split("\t") for line in lines), strict=True)
    assert "walk" in moves[0].lower() and moves[-1] == "Stop"
    assert all(sight in store.captions("house2", n) for n, sight in zip(names, sights, strict=True))
    assert "enter the kitchen" in Path("r.svg").read_text()
    cli(*typed, "--start=house2v0").refused("Give more of the id")
    assert store.plot("house2", names, instruction="Go.")._repr_png_().startswith(b"\x89PNG")


def test_options_that_would_do_nothing_are_refused(cli, three):
    serve = "serve", "--port=0", "--work", three / "work"
    cli(*serve, "--each=3").refused("--each goes with --study")
    cli(*serve, "--scan=house2").refused("--data")
    cli("serve", "--port=0", "--work=absent").refused("absent")
    cli(*serve, "--study=s", three / "packs/map").refused("MODEL has no use")
    cli(*serve, "--study=s").refused("--runs")
    cli(*serve, "--study=s", "--runs=map").refused("run of routes")
    cli(*serve, "--study=s", "--runs=people", "--routes=99").refused("Lower --routes")
    cli(*serve, "--study=s", "--runs=people", "--routes=2", "--each=3").refused("twice")
    cli(*serve, "--study", three / "data", "--runs=people").refused("holds other files")
    cli("study", "s").refused("holds no study")


@given(st.integers(1, 4), st.integers(1, 9), st.integers(0, 9))
def test_dealing_is_balanced_and_nobody_has_a_route_twice(systems, each, more):
    names, routes = "abcd"[:systems], range(each + more)
    plan = StudyPlan.model_construct(routes=routes, systems=names, each=each, seed=0)
    cells = Counter()
    for seat in range(systems * len(routes)):
        cells.update(hand := deal(plan, Participant(number=seat, seat=seat, token="")))
        assert len({route for route, _ in hand}) == each
        assert np.ptp([sum(system == name for _, system in hand) for name in names]) <= 1
        if (seat + 1) % systems == 0:
            counts = np.array([[cells[route, name] for name in names] for route in routes])
            assert np.ptp(counts) <= 1 and not np.ptp(counts, axis=1).any()


@pytest.mark.parametrize(
    "text",
    [
        "Don't stop.  Go LEFT, past the half-open door!",
        "Walk 2.5 metres to the living/dining room.Wait there ",
        "Turn (slightly) left...then stop",
    ],
)
def test_a_speakers_spacing_does_not_give_it_away(text):
    assert blinded(text) == blinded(" ".join(tokenize(text)))
    assert wording(blinded(text)) == wording(text)


def study_options(three, folder):
    return "--work", three / "work", "--study", folder, "--runs=transformer,people", "--each=4"


def test_a_participant_learns_nothing_but_what_an_agent_does(cli, three, tmp_path, monkeypatch):
    with serving(*study_options(three, "pilot")) as page:
        you, other = page("join"), page("join")
        shown = [page.get().text, json.dumps(page("about"))]
        state = page(f"state?you={you}")
        for action in ({"kind": "move", "exit": 0}, {"kind": "stop"}, {"kind": "rate"}):
            shown.append(json.dumps(state))
            before, state = state, page(f"act?you={you}", turn=state["turn"], **action)
            assert page(f"act?you={you}", turn=before["turn"], **action) == state
        assert state.keys() == {
            *("participant", "turn", "walk", "stage", "text", "heading", "exits", "captions")
        }
        assert state["exits"][0].keys() == {"heading", "elevation", "distance", "view"}
        for secret in ("house2", "transformer", "people", other, str(tmp_path)):
            assert secret not in "".join(shown)
        for name in ("index", "plan", "example", "route", "sight", "follow", "score"):
            assert page.post(name, scan="house2").status_code == 404
        for path in ("study.json", "pilot/participants/2.json", "api/%2e%2e/study.json"):
            assert page.get(path).status_code == 404
        assert "researcher" in page.get(f"api/panorama?you={you}").text
        assert "does not know you" in page.post("state?you=2").text
        for bad in ({"kind": "move", "exit": 9}, {"kind": "rate"}, {"kind": "stop", "rating": 8}):
            assert not page.post(f"act?you={you}", turn=state["turn"], **bad).ok
        assert page(f"state?you={you}") == state
        cli("serve", "--port=0", *study_options(three, "pilot")).refused("Another server")
        monkeypatch.setattr(dealer, "ABANDONED", 0)
        page("join")
    assert [own.seat for own in read_participants(Path("pilot"))] == [0, 1, 0]
    cli("serve", "--port=0", *study_options(three, "pilot"), "--each=3").refused("--each cannot")
    assert [len(walk.trail) for walk in read_participants(Path("pilot"))[0].walks] == [2, 1]


@contextmanager
def in_a_process(*options):
    code = "from wayword.workflows.cli import main; main()"
    command = [sys.executable, "-c", code, "serve", "--port=0", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


def test_twenty_at_once_lose_nothing_to_a_kill_and_are_then_analysed(cli, three, store):
    answered, halfway = {}, threading.Event()

    def take_part(link, you):
        """Follow people's instructions truly, and stop at once on the speaker's."""
        page = Client(link)
        state = page(f"state?you={you}")
        assert state["turn"] >= answered.get(you, 0)
        while state["stage"] != "done":
            own = json.loads(Path(f"pilot/participants/{state['participant']}.json").read_text())
            route, system, trail = (own["walks"][-1][key] for key in ("route", "system", "trail"))
            path, graph = plan.routes[route].path, store.graph(plan.routes[route].scan)
            action = {"kind": "stop"}
            if state["stage"] == "rate":
                action = {"kind": "rate", "rating": 2 + 4 * (system == "people") + route % 2}
            elif system == "people" and len(trail) < len(path):
                here, there = graph.walk(path[len(trail) - 1 :][:2], "")
                action = {"kind": "move", "exit": int(graph.adjacent[here, :there].sum())}
            state = page(f"act?you={you}", turn=state["turn"], **action)
            answered[you] = state["turn"]
            if sum(answered.values()) > 120:
                halfway.set()

    with ThreadPoolExecutor(20) as pool:
        with in_a_process(*study_options(three, "pilot")) as (process, link):
            plan, tokens = (
                read_plan(Path("pilot")),
                list(pool.map(lambda _: Client(link)("join"), range(20))),
            )
            walking = [pool.submit(take_part, link, you) for you in tokens]
            assert halfway.wait(120)
            process.kill()
            assert any(isinstance(w.exception(), requests.RequestException) for w in walking)
        assert cli("study", "pilot", "--json").json["unfinished"] > 0
        with serving("--work", three / "work", "--study=pilot") as page:
            list(pool.map(take_part, [page.root] * 20, tokens))

    found = cli("study", "pilot", "--json").json
    assert (found["participants"], found["walks"], found["unfinished"]) == (20, 80, 0)
    successes = {name: own["success"] for name, own in found["systems"].items()}
    assert [(s["walks"], s["value"]) for s in successes.values()] == [(40, 0), (40, 1)]
    (lead,) = found["differences"]
    assert lead["system"] == "people" and lead["rating"]["low"] < 4 < lead["rating"]["high"]
    assert found["agreement"] == {"success": 1, "rating": 1} and "cider" in found["metrics"]
    assert "people minus transformer" in cli("study", "pilot").out
    assert len(cli("study", "pilot", "--format=csv").out.splitlines()) == 81

    query = "SELECT path_id, route, value FROM routes JOIN scores USING (run, item) WHERE "
    query += "metric = 'ndtw' AND run IN ('pilot-people', 'pilot-transformer')"
    rows = cli("sql", query, "--scores=pilot/scores", "--json").json
    scorer = Scorer(three / "data/Five_val_unseen.json", graphs=three / "data/connectivity")
    usual = scorer.rewards([row["path_id"] for row in rows], [row["route"] for row in rows])
    assert len(rows) == 80 and [row["value"] for row in rows] == pytest.approx(usual["ndtw"])
