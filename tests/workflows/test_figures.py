import csv
import json
import re
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from matplotlib.patches import Wedge
from toy import episode, write_json, write_lines

import wayword
from wayword.features.floors import find_floors
from wayword.features.navgraph import GraphFolder
from wayword.scoring import Scorer, publish
from wayword.scoring.result import item_table
from wayword.scoring.storage.traces import attach_traces

ODD = r"[x]_50% & {$\a$} #1"


@pytest.fixture
def scores(cli, line):
    """Routes along A-B-C-D on two splits, of which D is upstairs."""
    line.write_graph(
        "s", {"A": (0, 0, 0), "B": (2, 0, 0), "C": (4, 0, 0), "D": (4, 4, 3)}, ["AB", "BC", "CD"]
    )
    runs = {"good-seed0": ("ABCD", "ABCD"), "good-seed1": ("ABCD", "AB"), ODD: ("AB", "A")}
    for split in ("val_unseen", "val_seen"):
        paths = (episode(n, "ABCD", "Go up for $5 or $6.") for n in (1, 2))
        scorer = Scorer(line.write_split(*paths, split=split), graphs=line.graphs)
        for name, routes in runs.items():
            publish(
                scorer({f"{n}_0": list(route) for n, route in enumerate(routes, 1)}),
                name,
                "work/scores",
            )
    return scorer


def parse_latex(text):
    """Return a booktabs table's rows, allowing only the commands and characters that it needs."""
    lines = [line for line in text.strip().splitlines() if not line.startswith("%")]
    width = len(re.fullmatch(r"\\begin\{tabular\}\{(lr+)\}", lines[0])[1])
    assert [lines[i] for i in (1, 5, -2, -1)] == [
        r"\toprule",
        r"\midrule",
        r"\bottomrule",
        r"\end{tabular}",
    ]
    spans = [int(n) for n in re.findall(r"\\multicolumn\{(\d+)\}\{c\}\{[\w ]+\}", lines[2])]
    ends = 1 + np.cumsum([0, *spans])
    assert lines[3] == " ".join(rf"\cmidrule(lr){{{a + 1}-{b}}}" for a, b in pairwise(ends))
    rows = [line.removesuffix(r" \\").split(" & ") for line in (lines[4], *lines[6:-2])]
    assert {len(row) for row in rows} == {width} == {ends[-1]}
    for name, *cells in rows[1:]:
        assert re.fullmatch(r"\{(\\[&%$#_{}]|\\text\w+\{\}|[^\\&%$#_{}~^])+\}", name)
        number = r"(\d+\.\d+|\\textbf\{\d+\.\d+\})( \$\\pm\$ \d+\.\d+)?|--"
        assert all(re.fullmatch(number, cell) for cell in cells)
    return rows


def test_a_table_has_means_over_seeds_in_the_fields_scales(cli, scores):
    head, odd, good = parse_latex(cli("table", "--format=latex", "--metrics=sr,ne,pl").out)
    assert head == ["System", *["SR", "NE", "PL"] * 2]
    assert good[:4] == [
        "{good}",
        r"\textbf{75.0} $\pm$ 317.7",
        r"\textbf{1.75} $\pm$ 22.24",
        r"7.25 $\pm$ 22.24",
    ]
    assert odd[1:4] == ["0.0", "8.00", "1.00"]
    assert "| **75.0** ± 317.7 |" in cli("table", "--format=markdown").out
    rows = list(
        csv.DictReader(
            cli("table", "good-seed0", ODD, "--format=csv", "--split=val_seen").out.splitlines()
        )
    )
    assert [(row["system"], row["val_seen sr"]) for row in rows] == [
        ("good-seed0", "100.0"),
        (ODD, "0.0"),
    ]
    cli("table", "typo").refused("no run named typo")
    cli("table", "--metrics=cider").refused("None of these")


def test_different_signatures_are_never_ranked_together(cli, scores):
    publish(scores({"1_0": list("ABCD")}, partial=True), "part", "work/scores")
    whole, part = cli("table", "--format=latex").out.split("\n\n")
    assert [row[0] for row in parse_latex(part)[1:]] == ["{part}"] and "textbf" not in part
    assert "part" not in whole
    cli("table", "--format=csv").refused("2 tables")
    cli("table", "good-seed0,part").refused("different signatures")


def test_a_plot_has_a_panel_for_each_floor(scores, line):
    figure = wayword.plot_routes(["good-seed1", ODD], "2_0", graphs=line.graphs, split="val_seen")
    below, above = figure.axes
    assert (below.get_title(), above.get_title()) == ("Floor 1 of 2", "Floor 2 of 2")

    def marked(axes, marker):
        return [tuple(p.get_xydata()[0].round()) for p in axes.lines if p.get_marker() == marker]

    assert (marked(below, "X"), marked(above, "X"), marked(above, "o")) == (
        [(2, 0), (0, 0)],
        [],
        [(4, 4)],
    )
    (wedge,) = (patch for patch in below.patches if isinstance(patch, Wedge))
    assert (wedge.theta1 + wedge.theta2) / 2 == 90  # a heading of 0 looks along +y
    arrows = [np.subtract(t.xy, t.xyann) for t in below.texts if t.arrow_patch]
    assert len(arrows) == 4 and all((arrow >= 0).all() for arrow in arrows)


def test_a_route_that_was_never_scored_is_drawn(cli, scores, line):
    dataset = "--dataset", scores.references.file
    write_json(Path("mine.json"), {"2_0": ["A", "B"]})
    plot = "plot", "--graphs", line.graphs, "--out=r.svg"
    for given, words in (
        (("mine.json", "2_0", *dataset), b"mine.json"),
        (("1", *dataset), b"for $5 or $6"),
        (("--scan=s", "--path=B,C,D", "--heading=1"), b"Floor 2 of 2"),
    ):
        assert cli(*plot, *given).status == 0 and words in Path("r.svg").read_bytes()
    cli(*plot, "mine.json", "1_0", *dataset).refused("no item 1_0")
    cli(*plot, "--scan=s", "--path=A,C").refused("no edge from A to C")
    cli(*plot, "good-seed0", "1_0", "--scan=s").refused("Give RUN ITEM")


@pytest.mark.parametrize(
    ("name", "start"), [("a.pdf", b"%PDF"), ("a.PNG", b"\x89PNG"), ("a.svg", b"<?xml")]
)
def test_plot_writes_each_format_with_views_and_captions(cli, scores, line, name, start):
    line.write_skyboxes()
    views = {v: {str(i): {"global_cap": f"sight {i} of {v}"} for i in range(36)} for v in "ABCD"}
    write_json(line.folder / "captions/s.json", views)
    command = "plot", f"good-seed0,{ODD}", "1_0", "--graphs", line.graphs, "--out", name
    cli(*command).refused("--split")
    assert [cli(*command, "--split=val_seen").status for _ in range(2)] == [0, 0]
    assert (content := Path(name).read_bytes()).startswith(start)
    if name.endswith("svg"):
        assert (
            b"0. sight 15 of A" in content
            and b"for $5 or $6" in content
            and content.count(b"<image") == 4
        )
        cli(*command, "--split=val_seen", "--rename=good-seed0=Ours")
        assert b"Ours" in Path(name).read_bytes() and b"good-seed0" not in Path(name).read_bytes()
    Path(name).write_text("mine")
    cli(*command, "--split=val_seen").refused("--replace")


def test_real_floors_are_a_storey_apart_and_hold_most_viewpoints(data):
    graphs = GraphFolder(data / "connectivity")
    found = {
        scan: find_floors(graphs[scan]) for scan in ("EU6Fwq7SyZv", "2azQ1b91cZZ", "x8F5xyUWy9e")
    }
    for scan, floors in found.items():
        assert (np.diff(floors.heights) > 1.9).all()
        assert floors.on_stairs[graphs[scan].included].mean() < 0.3
    assert [len(floors.heights) for floors in found.values()] == [3, 2, 1]


def test_a_row_never_mixes_rules_and_fewer_languages_take_no_name(cli, scores):
    walked = scores({"1_0": list("ABCD"), "2_0": list("AB")})

    def record(split, part):
        signed = replace(walked, dataset="X", split=split, signature=f"routes|{part}")
        return publish(signed, "mine", "other")

    record("val_seen", "rule:trusted")
    record("val_unseen", "rule:hamt")
    hamt, trusted = cli("table", "--scores=other", "--format=json").json
    assert (hamt[0]["scored by"], trusted[0]["scored by"]) == ("rule hamt", "rule trusted")
    assert "val_seen sr" not in hamt[0] and "val_unseen sr" not in trusted[0]
    assert record("test", "languages:en+hi") == "mine"
    english = record("test", "languages:en")
    shown = cli("table", "--scores=other", "--split=test").out
    assert english.startswith("mine@") and english in shown
    assert "X, languages en." in shown and "X, languages en+hi." in shown


def test_a_run_named_by_a_star_hides_no_other(cli, scores):
    publish(scores({"1_0": ["A"], "2_0": ["A"]}), "*", "work/scores")
    assert [row["system"] for row in cli("table", "--format=json").json[0]] == ["*", ODD, "good"]


def test_turn_accuracy_comes_with_its_count(cli, line):
    dataset = line.write_split(*(episode(n, "ABCD", "Turn left.") for n in (1, 2, 3)))
    scorer = Scorer(dataset, graphs=line.graphs, metrics="turn_accuracy")
    publish(scorer({1: "Turn left.", 2: "Turn right.", 3: "Stop."}), "a", "work/scores")
    publish(scorer(dict.fromkeys((1, 2, 3), "Turn left.")), "b", "work/scores")
    assert re.findall(r"n=\d", cli("table").out) == ["n=2", "n=3"]
    assert "the 2 and 3 items" in cli("compare", "a", "b").out


def test_an_agents_row_has_its_cost_and_the_share_that_gave_up(cli, scores, tmp_path):
    def record(name, costs):
        replies = (
            {"item": item, "step": 0, "prompt": "?", "reply": "!", "action": action, "cost": cost}
            for item, action, cost in zip(("1_0", "2_0"), ("stop", None), costs, strict=True)
        )
        file = write_lines(tmp_path / "replies.jsonl", map(json.dumps, replies))
        publish(attach_traces(scores({"1_0": ["A"], "2_0": ["A"]}), file), name, "work/scores")

    record("paid", (1.5, 2))
    record("unpriced", (1.5, None))
    assert "Cost" in cli("table", "paid").out and "Cost" not in cli("table", "good").out
    command = "table", "paid", "unpriced", "good", "--metrics=sr,Cost", "--split=val_seen"
    rows = cli(*command, "--format=json").json[0]
    assert [(row["val_seen cost"], row["val_seen gave up"]) for row in rows] == [
        (3.5, 50),
        (None, 50),
        (None, None),
    ]
    for style in ("text", "markdown", "latex"):
        assert "is 50.0% for paid, 50.0% for unpriced." in cli(*command, "--format", style).out
    ids = write_lines(tmp_path / "ids.txt", ["1_0", "7_0", "8_0"])
    part = cli(*command, "--subset", ids).out
    assert "1.50" in part and "is 0.0% for paid" in part
    assert f"2 items of {ids} are not in this split" in part


def test_a_table_says_when_the_checker_that_chose_also_judged(cli, line):
    scorer = Scorer(line.write_split(episode(1, "ABCD", "Go.")), metrics="rouge_l")
    items = (result := scorer({1: "Go."})).items
    judged = replace(result, items=item_table(items.to_pydict() | {"faithfulness": [0.9]}))
    runs = {"only": (1, None), "same": (1, "checker"), "second": (1, "other"), "plain": (0, None)}
    for name, (weight, judge) in runs.items():
        settings = {"decoding": {"check": weight, "checker": "checker"}}
        settings["evaluate"] = {"checker": judge}
        publish(judged, name, "work/scores", {"folder": name, "settings": settings})
    assert "faithfulness of only, same is inflated" in cli("table").out
    assert "inflated" not in cli("table", "--metrics=rouge_l").out


def test_rows_are_renamed_and_published_figures_quoted(cli, scores, tmp_path):
    file = tmp_path / "papers.csv"
    file.write_text(
        "System;Split;SR;NE;Source\nDUET;Val Unseen;81;3,31;Chen 2022\nDUET;test;69;-;\n"
    )
    options = "--metrics=sr,ne", "--quoted", file, "--spread=sd", f"--rename={ODD}=Base=line"
    table = cli("table", *options, "--format=markdown").out
    assert table.splitlines()[2:5] == [
        "| DUET † |  |  | **81** | 3.31 | 69 |",
        "| Base=line | 0.0 | 8.00 | 0.0 | 8.00 |  |",
        "| good | **75.0** ± 35.4 | **1.75** ± 2.47 | 75.0 ± 35.4 | **1.75** ± 2.47 |  |",
    ]
    assert "standard deviations" in table and "quoted from Chen 2022" in table
    assert r"{DUET}$^\dagger$ & -- & --" in cli("table", *options, "--format=latex").out
    assert cli("table", *options, "--format=json").json[0][0]["quoted"] == "Chen 2022"
    file.write_text("system,split,sr,remarks,source\nA,test,3.55E+01,2 seeds,<b>x</b>\nB,test,6%,,")
    table = cli("table", "--metrics=sr", "--quoted", file, "--format=markdown").out
    assert "| A † |  |  | **35.5** |\n| B † |  |  | 6 |" in table and r"\<b\>x" in table
    cli("table", "--rename=typo=x").refused("OLD=NEW", "good")
    for content, words in (
        ("system,split,sucess\na,test,1", "sucess is not a metric"),
        ("system,split,sr\na,test,high", "one number"),
        ("system,split,sr\na,test,1\na,test,2", "row 2 repeats"),
        ("system,split,cider\na,test,1", "fits 0 of the tables"),
        ("system,split,sr,ne\na,test,0.61,4", "times 100"),
        ("system,sr\na,1", "lacks a system or a split"),
    ):
        file.write_text(content)
        cli("table", "--quoted", file).refused(words)
