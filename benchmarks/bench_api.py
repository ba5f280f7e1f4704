"""The environment, the MatterSim drop-in and the rewards, each against a plain way to do it."""

import math
import random
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from measure import Figure, process_cost, ratio, real_data, seconds_per_call

import wayword
from wayword.features.datasets.reading import read_episodes
from wayword.features.simulator.dropin.MatterSim import Simulator
from wayword.scoring import Scorer
from wayword.workflows.recipe import Recipe
from wayword.workflows.run import steps

_SPLIT = "r2r/R2R_val_unseen.json"
_FIRST_EPISODE = """
import sys, wayword
wayword.use_simulator()
import MatterSim
simulator = MatterSim.Simulator()
simulator.setNavGraphPath(sys.argv[1])
simulator.newEpisode(sys.argv[2:3], sys.argv[3:], [0], [0])
"""
_EVERY_GRAPH = """
import sys, pathlib
from wayword.features.simulator.dropin.MatterSim import read_scan
for file in pathlib.Path(sys.argv[1]).glob("*_connectivity.json*"):
    read_scan(sys.argv[1], file.name.partition("_")[0])
"""


def _plain_candidates(graph, here: int, heading: float) -> list:
    """List a viewpoint's neighbours with NumPy, as one would for each agent in turn."""
    others = np.flatnonzero(graph.adjacent[here])
    turns, slopes = graph.bearings(np.full_like(others, here), others)
    return sorted(
        zip((turns - heading + math.pi) % math.tau - math.pi, slopes, others, strict=True)
    )


def _environment(store):
    environment = store.environment("val_unseen", features=False, max_steps=10**6)
    seen = [environment.reset(environment.batches(256, seed=0)[0])]

    def step():
        # Nobody stops, so every step is an agent's own.
        moves = seen[0].valid.sum(dim=1) - 1
        seen[0] = environment.step(1 + (torch.rand(256) * moves).long())

    def plain():
        for scan, name in zip(seen[0].scan, seen[0].viewpoint, strict=True):
            graph = store.graph(scan)
            random.choice(_plain_candidates(graph, graph.index[name], 0))

    seconds = seconds_per_call(step, 20, 1000)
    yield Figure("environment_steps_per_second", 256 / seconds, ">= 200000")
    yield ratio("environment_step", ">= 10", seconds_per_call(plain, 1, 20), seconds)


def _features(store):
    """Step 64 agents with 2,048 random channels. The plain way always copies all, as float32."""
    environment = store.environment("val_unseen", features=False, max_steps=10**6)
    features = torch.rand((len(environment.names), 36, 2048), dtype=torch.float16)
    environment.world = replace(environment.world, features=features)
    seen = [environment.reset(environment.batches(64, seed=0)[0])]

    def step():
        moves = seen[0].valid.sum(dim=1) - 1
        seen[0] = environment.step(1 + (torch.rand(64) * moves).long())
        return seen[0]

    def plain():
        panorama = features.index_select(0, step().row).float()
        return panorama.gather(1, seen[0].candidate_view[..., None].expand(-1, -1, 2048))

    def both():
        return step().panorama, seen[0].candidate_features

    slow = seconds_per_call(plain, 5, 100)
    candidates = seconds_per_call(lambda: step().candidate_features, 5, 100)
    yield ratio("environment_candidates", ">= 3", slow, candidates)
    yield ratio("environment_panoramas", ">= 1.5", slow, seconds_per_call(both, 5, 100))
    environment.dtype = torch.float16
    yield ratio("environment_panoramas_float16", ">= 3", slow, seconds_per_call(both, 5, 100))


def _simulator(store, episode):
    graphs = real_data() / "connectivity"
    first = process_cost(
        [sys.executable, "-c", _FIRST_EPISODE, graphs, episode.scan, episode.path[0]], repeats=5
    )
    every = process_cost([sys.executable, "-c", _EVERY_GRAPH, graphs], repeats=3)
    yield Figure("simulator_first_episode_seconds", first.seconds, "< 0.2")
    yield ratio("simulator_first_episode", ">= 3", every.seconds, first.seconds)
    simulator, graph = Simulator(), store.graph(episode.scan)
    simulator.setNavGraphPath(graphs)
    simulator.setDiscretizedViewingAngles(True)
    simulator.setCameraResolution(640, 480)
    simulator.setCameraVFOV(math.radians(60))

    def look():
        for name in graph.index:
            simulator.newEpisode([episode.scan], [name], [0], [-math.pi / 6])
            for view in range(1, 37):
                (state,) = simulator.getState()
                _ = [(p.viewpointId, p.rel_heading) for p in state.navigableLocations]
                simulator.makeAction([0], [1], [view % 12 == 0])

    def plain():
        for here in graph.index.values():
            for view in range(36):
                _plain_candidates(graph, here, view * math.pi / 6)

    ours, theirs = (seconds_per_call(work, 1, 5) / len(graph.index) for work in (look, plain))
    yield Figure("simulator_36_views_ms", 1000 * ours, "< 1")
    yield ratio("simulator_36_views", ">= 2", theirs, ours)


def _rewards(episodes):
    """The plain way makes a scorer for each batch, and so weighs the references each time."""
    dataset, graphs = real_data() / "r2r/R2R_train.json", real_data() / "connectivity"
    chosen = random.Random(0).sample(episodes, 64)
    ids, turn = [e.path_id for e in chosen], iter(range(10**6))

    def texts():
        # New each time, so that no cache of candidates could help.
        return [f"{e.instructions[0]} {next(turn)}" for e in chosen]

    cases = {
        "texts": ({"metrics": "cider,bleu_4"}, texts),
        "routes": ({"graphs": graphs}, lambda: [list(e.path[:-1]) for e in chosen]),
    }
    for name, (options, given) in cases.items():
        scorer = Scorer(dataset, **options)
        ours = seconds_per_call(lambda s=scorer, g=given: s.rewards(ids, g()), 1, 100)
        plain = seconds_per_call(
            lambda o=options, g=given: Scorer(dataset, **o).rewards(ids, g()), 0, 2
        )
        yield Figure(f"rewards_64_{name}_ms", 1000 * ours, "< 10")
        yield ratio(f"rewards_64_{name}", ">= 20", plain, ours)


def figures(scratch: Path):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    scans = sorted({e.scan for e in read_episodes(real_data() / _SPLIT)})
    recipe = Recipe(episodes={"val_unseen": _SPLIT}, graphs={"scans": scans})
    steps.build(recipe, real_data(), scratch)
    store = wayword.open_store(scratch)
    yield from _environment(store)
    yield from _features(store)
    yield from _simulator(store, store.episodes("val_unseen")[0])
    yield from _rewards(read_episodes(real_data() / "r2r/R2R_train.json"))
    torch.set_num_threads(threads)
