"""A house of two floors, in which commands of every kind can be given."""

from itertools import product

import numpy as np
from toy import connectivity, write_json

from wayword.features.datasets.commands.legs import House
from wayword.features.navgraph import NavGraph


def _plan(seed):
    """Viewpoints "xy" lie about 2 m apart, and "xyu" above them. Stairs "s" rise from 42 to 42u."""
    random, positions, captions = np.random.default_rng(seed), {}, {}
    edges = [("42", "s"), ("s", "42u")]
    for x, y, floor in product(range(5), range(5), ("", "u")):
        name = f"{x}{y}{floor}"
        positions[name] = (*(2 * np.array([x, y]) + random.uniform(-0.2, 0.2, 2)), 3 * len(floor))
        edges += [(name, f"{x + 1}{y}{floor}"), (name, f"{x}{y + 1}{floor}")]
        room = "a wall" if x > 1 or y == 2 else "a kitchen" if y < 2 else "a bed"
        captions[name] = [room] * 34 + ["a kitchen and a bed", "stairs"]
    positions["s"], captions["s"] = (10, 4, 1.5), ["stairs"] * 36
    return connectivity(positions, edges), captions


def command_house(seed):
    entries, captions = _plan(seed)
    poses = np.array([entry["pose"] for entry in entries], float).reshape(-1, 4, 4)
    adjacent = np.array([entry["unobstructed"] for entry in entries])
    graph = NavGraph("s", tuple(captions), poses, np.ones(len(poses), bool), adjacent)
    return House(graph, ({"viewpoint": n, "caption": c} for n in captions for c in captions[n]))


def write_command_house(folder, scan="s", seed=0):
    entries, captions = _plan(seed)
    views = {
        name: {i: {"global_cap": c} for i, c in enumerate(own)} for name, own in captions.items()
    }
    write_json(folder / "connectivity" / f"{scan}_connectivity.json", entries)
    write_json(folder / "captions" / f"{scan}.json", views)
