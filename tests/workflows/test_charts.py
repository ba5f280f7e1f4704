"""Curves and sweeps as figures."""

import json
from pathlib import Path

import numpy as np
import pytest
from toy import episode, write_json, write_lines

from wayword.scoring import Scorer, publish
from wayword.scoring.storage.cache_entries import read_active
from wayword.workflows.figures.curve_plot import curves_figure
from wayword.workflows.figures.results_table import arrange, chosen
from wayword.workflows.figures.sweep_plot import sweep_figure


def legend(figure):
    return [text.get_text() for text in figure.legends[0].texts]


@pytest.mark.slow
def test_curves_are_means_in_a_band_of_seeds(cli, tmp_path):
    for name, seed, loss in (("a-seed0", 0, 2), ("a-seed1", 1, 4), ("_b$x$", 0, 9)):
        folder = tmp_path / f"work/runs/{name}/{loss}"
        write_json(folder / "settings.json", {"seed": seed})
        logged = [{"iteration": i, "split": "train", "loss": loss / i} for i in (1, 2)]
        logged += [{"iteration": 2, "split": "val_seen", "sr": seed / 2}]
        write_lines(folder / "metrics.jsonl", map(json.dumps, logged))
    figure = curves_figure(tmp_path / "work", ["a"], [], logarithmic=True)
    loss, success = figure.axes
    assert (loss.get_title(), success.get_title()) == ("Train: loss", "Val seen: SR")
    assert loss.lines[0].get_xydata().tolist() == [[1, 3], [2, 1.5]]
    assert {*map(tuple, loss.collections[0].get_paths()[0].vertices)} == {
        (1, 2),
        (1, 4),
        (2, 1),
        (2, 2),
    }
    assert success.lines[0].get_xydata().tolist() == [[2, 25]]
    assert (loss.get_yscale(), success.get_yscale()) == ("log", "linear")
    assert legend(curves_figure(tmp_path / "work", [], ["loss"], False)) == ["_b$x$", "a"]

    # A sweep reuses the folder of a run that was trained under another name.
    scorer = Scorer(
        write_json(tmp_path / "Toy_val.json", [episode(1, "A", "Go.")]), metrics="rouge_l"
    )
    publish(scorer({1: "Go."}), "rate=1", "work/scores", {"folder": "_b$x$/9"})
    assert legend(curves_figure(tmp_path / "work", ["rate=*"], [], False)) == ["rate=1"]

    assert cli("plot-curves", "--out=c.pdf", "--log").status == 0
    content = Path("c.pdf").read_bytes()
    assert content.startswith(b"%PDF") and b"/Type3" not in content
    cli("plot-curves", "--out=c.pdf", "--values=los").refused("no los", "loss, sr")
    cli("plot-curves", "typo", "--out=c.pdf").refused("typo matches none")
    cli("plot-curves", "--work=absent", "--out=c.pdf").refused("--work")


def test_a_sweep_has_a_line_for_each_value_of_the_other_settings(cli, line):
    scorer = Scorer(line.write_split(episode(1, "ABCD", "Go.")), graphs=line.graphs)
    lengths = []
    for rate, size, seed in np.ndindex(2, 2, 2):
        name = f"map-rate={('1e-4', '0.1')[rate]}-size={size}-seed{seed}"
        own = {"name": name, "rate": (1e-4, 0.1)[rate], "size": size, "seed": seed}
        result = scorer({"1_0": list("ABCD")[: 1 + rate + size + seed]})
        publish(result, name, "work/scores", {"folder": name, "settings": {"map": own}})
        lengths.append(result.metrics["pl"])
    scorings = read_active(Path("work/scores"))
    figure = sweep_figure(arrange(chosen(scorings, ()), scorings), "map.rate", ["pl"], "sd")
    (axes,) = figure.axes
    assert legend(figure) == ["map-size=0", "map-size=1"] and axes.get_xscale() == "log"
    for drawn, seeds in zip(
        axes.containers, np.reshape(lengths, (2, 2, 2)).swapaxes(0, 1), strict=True
    ):
        means, _, (bars,) = drawn
        assert means.get_xdata().tolist() == [1e-4, 0.1]
        assert means.get_ydata().tolist() == pytest.approx(seeds.mean(axis=1), abs=0.01)
        halves = [np.ptp(bar[:, 1]) / 2 for bar in bars.get_segments()]
        assert halves == pytest.approx(seeds.std(axis=1, ddof=1), abs=0.01)

    assert cli("plot-sweep", "map.size", "--out=s.pdf", "--metrics=sr,pl").status == 0
    assert Path("s.pdf").read_bytes().startswith(b"%PDF")
    cli("plot-sweep", "map.typo", "--out=s.pdf").refused("map.rate, map.size")


def test_single_runs_of_named_values_are_points_with_intervals_over_paths(cli, line):
    paths = [episode(n, "ABCD", "Go.") for n in range(40)]
    scorer = Scorer(line.write_split(*paths), graphs=line.graphs, metrics="sr")
    for template, arrived in (("a.jinja", 20), ("b.jinja", 22)):
        result = scorer({f"{n}_0": list("ABCD" if n < arrived else "A") for n in range(40)})
        origin = {"folder": template, "settings": {"agent": {"template": template}}}
        publish(result, f"agent-template={template}", "work/scores", origin)
    scorings = read_active(Path("work/scores"))
    figure = sweep_figure(arrange(chosen(scorings, ()), scorings), "agent.template", [], "interval")
    ((means, _, (bars,)),) = figure.axes[0].containers
    assert means.get_ydata().tolist() == [50, 55] and means.get_linestyle() == "None"
    binomial = 100 * 1.96 * (0.25 / 40) ** 0.5
    assert bars.get_segments()[0][:, 1] == pytest.approx([50 - binomial, 50 + binomial], abs=2.5)
    cli("plot-sweep", "agent.template", "--out=s.svg", "--rename=a.jinja=Plain")
    assert "Plain" in Path("s.svg").read_text() and "over paths" in Path("s.svg").read_text()
