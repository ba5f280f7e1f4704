import gzip
import json
import math
import subprocess
import sys

import numpy as np
import pytest
import torch

import wayword
from wayword.features.navgraph import GraphFolder
from wayword.features.simulator.simulator import Simulator
from wayword.features.vision.images import Camera, find_pictures
from wayword.features.vision.skybox import render_views

SETTERS = {
    "discretized": "setDiscretizedViewingAngles",
    "restricted": "setRestrictedNavigation",
    "resolution": "setCameraResolution",
    "vfov": "setCameraVFOV",
    "elevation_limits": "setElevationLimits",
    "batch_size": "setBatchSize",
}


def simulator(graphs, **config):
    made = Simulator()
    made.setNavGraphPath(graphs)
    for key, value in config.items():
        if value is not None:
            getattr(made, SETTERS[key])(*np.atleast_1d(value).tolist())
    return made


def flat(state):
    found = [state.scanId, state.step, state.heading, state.elevation, state.viewIndex]
    for p in state.navigableLocations:
        found += p.viewpointId, p.ix, *p.point, p.rel_heading, p.rel_elevation, p.rel_distance
    return found


@pytest.mark.parametrize("scalar", [False, True])
def test_recordings_of_the_compiled_simulator_replay(data, scalar):
    compared = 0
    with gzip.open(data / "expected/mattersim_traces.jsonl.gz") as lines:
        traces = [json.loads(line) for line in lines]
    for trace in traces:
        if scalar and (trace["config"]["batch_size"] or 1) > 1:
            continue
        sim = simulator(data / "connectivity", **trace["config"])
        sim.init() if scalar else sim.initialize()
        for call in trace["calls"]:
            method, arguments = getattr(sim, call["method"]), call["args"]
            if "error" in call:
                if not scalar:
                    with pytest.raises(Exception) as raised:
                        method(*arguments)
                    assert raised.type.__name__ == call["error"]
                continue
            single = scalar and not call["method"].startswith("set")
            assert method(*(a[0] if single else a for a in arguments)) == call.get("result")
            states = [sim.getState()] if scalar else sim.getState()
            for state, said in zip(states, call["state"], strict=True):
                wanted = [said[k] for k in ("scanId", "step", "heading", "elevation", "viewIndex")]
                wanted += (value for place in said["navigableLocations"] for value in place)
                assert flat(state) == pytest.approx(wanted, abs=1e-4)
                compared += 1
    assert compared > 3000


def test_batched_states_change_and_scalar_ones_do_not(line):
    batched, scalar = (simulator(line.graphs, discretized=True) for _ in range(2))
    assert batched.getState() == []
    batched.newEpisode(["s"], ["A"], np.array([math.pi / 2]), [0])
    scalar.newEpisode("s", "A", math.pi / 2, 0)
    (shared,), kept = batched.getState(), scalar.getState()
    batched.makeAction(np.array([1]), [0], [0])
    scalar.makeAction(np.int64(1), np.float32(0), 0)
    assert shared.location.viewpointId == scalar.getState().location.viewpointId == "B"
    assert kept.location.viewpointId == "A" and kept.navigableLocations[1].rel_distance == 2
    scalar.newEpisode("s", "", 0, 0)
    assert scalar.getState().location.viewpointId in "ABCD"
    batched.close()
    with pytest.raises(RuntimeError):
        batched.makeAction([0], [0], [0])


def test_rgb_is_the_stores_view_in_opencvs_order(line):
    sim = simulator(line.graphs, discretized=True, resolution=(32, 24), vfov=math.pi / 3)
    sim.setDatasetPath(line.folder / "scans")
    sim.newEpisode(["s"], ["B"], [1], [0.5])
    (state,) = sim.getState()
    with pytest.raises(wayword.WaywordError, match="scans"):
        np.array(state.rgb)
    line.write_skyboxes()
    picture, camera = find_pictures(line.folder / "scans", "s", ["B"])["B"], Camera(32, 24)
    pose = GraphFolder(line.graphs)["s"].poses[1]
    view = render_views(picture.load(camera), "strip", pose, [26], camera, torch.device("cpu"))
    assert np.abs(state.rgb[..., ::-1] - view[0].permute(1, 2, 0).int().numpy()).max() <= 1
    with pytest.raises(NotImplementedError, match="depth"):
        Simulator().setDepthEnabled(True)


def test_it_is_opt_in_and_light(line):
    code = (
        "import importlib.util, sys, wayword; assert not importlib.util.find_spec('MatterSim');"
        "wayword.use_simulator(); import MatterSim;"
        "MatterSim.Simulator().newEpisode('s', 'A', 0, 0);"
        "assert 'numpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=line.folder, check=True)
