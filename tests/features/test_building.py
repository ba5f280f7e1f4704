import json
import re
import shlex
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tiny_blip import WORDS, write_tiny_blip
from toy import episode, write_json, write_lines

from wayword import WaywordError
from wayword.features.datasets.own_building import read_building
from wayword.features.navgraph import graph_files, read_graph
from wayword.features.sampling import sample_routes

TABLES = {
    "plain": "viewpoint,x,y,z,heading,links\nhall,0,0,1.5,90,den office\n"
    "den,2.5,0,1.5,0,\noffice,0,-3,1.5,0,hall\n",
    "german": "\ufeffFloor 2;;;;;\r\nImage;X (m);Y (m);Z (m);Heading (deg);Links\r\n"
    "hall.JPG;0;0;1,5;90°;Den, office.jpg\r\n;;;;;\r\nden.jpg;2,500;0;1,5;0;\r\n"
    "office;0;\N{MINUS SIGN}3;1,5;0;\r\n",
    "radians": "viewpoint,x,y,z,Heading [rad],links\nhall,0,0,1.5,1.5707963268,den office\n"
    "den,2.5,0,1.5,0,\noffice,0,-3,1.5,0,hall\n",
    "json": json.dumps(
        [
            {"name": name, "x": x, "y": y, "z": 1.5, "heading": heading, "links": links, "note": ""}
            for name, x, y, heading, links in [
                ("hall", 0, 0, 90, []),
                ("den", 2.5, 0, 0, ["hall"]),
                ("office", 0, -3, 0, ["hall"]),
            ]
        ]
    ),
}


@pytest.mark.parametrize("table", TABLES)
def test_table(tmp_path, table):
    (tmp_path / "t").write_bytes(TABLES[table].encode())
    graph = read_building(tmp_path / "t", "b")
    assert graph.viewpoints == ("hall", "den", "office")
    assert (graph.moves.view.tolist(), graph.moves.distance.tolist()) == (
        [15, 18, 21, 12],
        [2.5, 3, 2.5, 3],
    )
    np.testing.assert_allclose(graph.poses[0, :3, 2], [1, 0, 0], atol=1e-9)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["viewpoint,x,y,links", "a,0,0,c", "b,1,0,"], "viewpoint a links to c"),
        (["viewpoint,x,y,links", "a,0,0,b", "b,,0,"], "viewpoint b: x must be a number"),
        (["viewpoint;x;y;links", "a;0;0;b", "b;1,250;0;"], "decimal or a thousands comma"),
        (["viewpoint,x,y,links", "a,0,0,b", "b,0,0,"], "same position"),
        (["viewpoint,x,y,links", "a,0,0,", "A,1,0,"], "more than one row"),
        (["viewpoint,x,y,links", "a,0,0,", "b,1,0,"], "links no two"),
        (["viewpoint,x,y,haeding,links", "a,0,0,0,b", "b,1,0,0,"], "haeding"),
        (["viewpoint,x,y,links", "a,0,0,b", "b,0,180,"], "usually 180 m long"),
        (["viewpoint,x,y,z,links", "a,2.29448,48.85837,35,b", "b,2.29451,48.85837,36,"], "3e-05 m"),
        (["viewpoint,x,y,z,links", "a,0,0,0,b", "b,2,0,0,c", "c,4,0,280,"], "up to 280 m"),
        (["viewpoint,x,y,heading,links", "a,0,0,-3.14,b", "b,2,0,0,"], "may be radians"),
        (["1,0,0,2", "2,1,0,"], "Add a header"),
    ],
)
def test_bad_table(tmp_path, rows, message):
    with pytest.raises(WaywordError, match=message):
        read_building(write_lines(tmp_path / "t.csv", rows), "b")


@pytest.mark.parametrize(("column", "cell"), [("heading (deg)", "3"), ("heading", "3°")])
def test_small_headings_are_degrees_if_the_table_says_so(tmp_path, column, cell):
    rows = [f"viewpoint,x,y,{column},links", f"a,0,0,{cell},b", "b,2,0,0,"]
    graph = read_building(write_lines(tmp_path / "t.csv", rows), "b")
    assert graph.poses[0, 0, 2] == pytest.approx(np.sin(np.pi / 60))


def test_a_connectivity_file_in_centimetres_is_not_built(cli, line):
    line.write_graph("s", {n: (0, 200 * i, 0) for i, n in enumerate("ABCD")}, ["AB", "BC", "CD"])
    cli(*line.command("build")).refused("s_connectivity.json", "usually 200 m", "in metres")


def test_every_real_scan_is_in_metres(data):
    graphs = [read_graph(file, scan) for scan, file in graph_files(data / "connectivity").items()]
    for graph in graphs:
        graph.check_metres(graph.scan)
    assert len(graphs) == 90


def test_a_row_of_totals_is_no_viewpoint(tmp_path):
    (tmp_path / "v.csv").write_text("viewpoint,x,y,links\na,0,1,b\nb,0,2,\nTotal,0,3,\n")
    assert read_building(tmp_path / "v.csv", "s").viewpoints == ("a", "b")


def test_sampled_routes_are_different_shortest_walks(tmp_path):
    rows = [
        f"v{x}{y},{2 * x},{3 * y},v{max(x - 1, 0)}{y} v{x}{max(y - 1, 0)}"
        for x in range(4)
        for y in range(4)
    ]
    graph = read_building(write_lines(tmp_path / "t.csv", ["viewpoint,x,y,links", *rows]), "b")
    routes = list(sample_routes([graph], 50, (3, 4), 5, seed=1))
    assert (
        routes == list(sample_routes([graph], 50, (3, 4), 5, seed=1))
        and len({r.path for r in routes}) == 50
    )
    for route in routes:
        nodes = graph.walk(route.path, "")
        assert (
            3 <= len(nodes) <= 4
            and graph.length(nodes) == graph.distances[nodes[0], nodes[-1]] >= 5
        )
    assert len(list(sample_routes([graph], 50, (7, 7), 5, seed=1))) == 4
    with pytest.raises(WaywordError, match="--min-steps"):
        list(sample_routes([graph], 1, (8, 9), 5, seed=1))


def test_goals_are_drawn_in_proportion_to_their_objects(tmp_path):
    rows = ["viewpoint,x,y,links", "a,0,0,b", "b,1,0,c", "c,2,0,"]
    graph = read_building(write_lines(tmp_path / "t.csv", rows), "s")
    objects = Counter({("s", "a"): 3, ("s", "c"): 1, ("elsewhere", "b"): 9})
    goals = Counter(r.path[-1] for r in sample_routes([graph], 2000, (2, 3), 0, 1, objects))
    assert goals == pytest.approx({"a": 1500, "c": 500}, abs=80)
    with pytest.raises(WaywordError, match="No route ends in sight of an object"):
        list(sample_routes([graph], 1, (2, 3), 0, 1, Counter()))


@pytest.mark.slow
def test_routes_are_not_sampled_in_held_out_houses(cli, demo_work):
    cli("sample", "demo", "--work", demo_work, "--out", "routes.json", "--count", 500)
    assert {r["scan"] for r in json.loads(Path("routes.json").read_text())} == {
        "house0",
        "house1",
        "house2",
    }


PAGE, WITH_A_STORE = (Path(__file__).parents[2] / "docs/images.md").read_text().split("### With a")


def commands(text, names):
    found = re.findall(rf"^wayword ((?:{names}) (?:.*\\\n)*.*)", text, re.M)
    return [shlex.split(command.replace("\\\n", "")) for command in found]


@pytest.fixture
def documented_home(tmp_path):
    table = re.search(r"```csv\n(.+?)```", PAGE, re.S)[1]
    (tmp_path / "home/panoramas").mkdir(parents=True)
    (tmp_path / "home/viewpoints.csv").write_text(table)
    for number, row in enumerate(table.splitlines()[1:]):
        Image.new("RGB", (128, 64), (50 * number, 90, 200)).save(
            tmp_path / f"home/panoramas/{row.split(',')[0]}.jpg"
        )


@pytest.mark.slow
def test_a_speaker_of_captions_describes_the_building(cli, line, documented_home, tmp_path):
    views = {str(view): {"global_cap": f"a {WORDS[view % 6]}"} for view in range(36)}
    for scan in "st":
        write_json(line.folder / f"captions/{scan}.json", dict.fromkeys("ABCD", views))
    line.write_split(*(episode(i, "ABCD", "walk to the sofa .") for i in range(6)))
    line.write_split(episode(9, "AB"), split="val_seen")
    line.recipe.write_text(
        'episodes = {train = "Toy_train.json", val_seen = "Toy_val_seen.json"}\n'
        "captions = {}\nviews.captions = true\nevaluate.splits = ['val_seen']\n"
        'speaker = {preset = "row2", iterations = 40, hidden_size = 16, learning_rate = 0.02}\n'
    )
    assert cli(*line.command("build")).status == 0
    model = cli("fit", line.recipe, "speaker", "--work", line.work).out.strip()
    blip = write_tiny_blip(tmp_path / "blip")
    small = [f"--set={s}" for s in ("images.width=32", "images.height=24", "captions.max_tokens=2")]
    small.append(f"--set=captions.model={blip}")
    look, describe = commands(PAGE, "views|generate")
    assert cli(*look).status == 0
    outcome = cli(*(model if word == "MODEL" else word for word in describe), *small)
    assert outcome.status == 0, outcome.err
    described = json.loads(Path("described.json").read_text())
    assert len(described) == len(list(Path("pictures").glob("*.png"))) == 5
    assert all("sofa" in item["instructions"][0] for item in described)

    small += ["--set=views=null", "--set=captions.images=true"]
    for words in commands(WITH_A_STORE, "build|sample|generate"):
        outcome = cli(*(model if word == "CHECKPOINT" else word for word in words), *small)
        assert outcome.status == 0, outcome.err
    assert json.loads(Path("described.json").read_text()) == described


@pytest.mark.slow
def test_a_speaker_of_pixels_describes_its_store(cli, demo_work, documented_home):
    quick = [f"--set=speaker.{key}" for key in ("preset=row2", "iterations=80")]
    checkpoint = cli("fit", "demo", "speaker", "--work", demo_work, *quick).out.strip()

    def follow(small):
        for words in commands(WITH_A_STORE, "build|sample|generate"):
            outcome = cli(*(checkpoint if word == "CHECKPOINT" else word for word in words), *small)
            assert outcome.status == 0 or words[0] == "generate", outcome.err
        return outcome

    small = ["--set=views.backbone=resnet18.a1_in1k", "--set=images.height=48"]
    follow([*small, "--set=images.width=32"]).refused("camera [64, 48", "camera [32, 48")
    Path("routes.json").unlink()
    assert follow([*small, "--set=images.width=64"]).status == 0
    described = json.loads(Path("described.json").read_text())
    assert len(described) == 5 and all(
        "the" in item["instructions"][0].split() for item in described
    )
