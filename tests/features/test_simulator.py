import math
import os
import subprocess
import sys

import numpy as np
import pytest
import simulator_replay
import torch

import wayword
from wayword.features.navgraph import GraphFolder
from wayword.features.simulator import FOLDER
from wayword.features.simulator.dropin.MatterSim import Simulator
from wayword.features.vision.images import Camera, find_pictures
from wayword.features.vision.skybox import render_views


def simulator(graphs, **config):
    return simulator_replay.configure(Simulator(), graphs, config)


@pytest.mark.parametrize("python", [sys.executable, os.environ.get("WAYWORD_OLD_PYTHON")])
def test_recordings_of_the_compiled_simulator_replay_without_wayword(data, python):
    if not python:
        pytest.skip("WAYWORD_OLD_PYTHON does not name an old Python")
    traces = data / "expected/mattersim_traces.jsonl.gz"
    # With -S there are no installed packages.
    command = [python, "-S", "-B", simulator_replay.__file__, traces, data / "connectivity"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(FOLDER)})
    batched, scalar = map(int, printed.split())
    assert batched > scalar > 3000


def test_what_a_state_hands_out_cannot_change_the_simulator(line):
    sim = simulator(line.graphs)
    sim.newEpisode(["s"], ["A"], [math.pi / 2], [0])
    state = sim.getState().pop()
    state.navigableLocations.pop(0)
    for thing, name in ((state, "heading"), (state.location, "viewpointId")):
        with pytest.raises(AttributeError):
            setattr(thing, name, 0)
    sim.makeAction([0], [0], [0])
    assert sim.getState()[0].location.viewpointId == "A"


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
    with pytest.raises(ValueError, match="setDatasetPath"):
        np.array(state.rgb)
    (line.folder / "scans").mkdir()
    with pytest.raises(wayword.WaywordError, match="setDatasetPath"):
        np.array(state.rgb)
    line.write_skyboxes()
    picture, camera = find_pictures(line.folder / "scans", "s", ["B"])["B"], Camera(32, 24)
    pose = GraphFolder(line.graphs)["s"].poses[1]
    view = render_views(picture.load(camera), "strip", pose, [26], camera, torch.device("cpu"))
    assert np.abs(state.rgb[..., ::-1] - view[0].permute(1, 2, 0).int().numpy()).max() <= 1
    scalar = simulator(line.graphs, discretized=True, resolution=(32, 24), vfov=math.pi / 3)
    scalar.setDatasetPath(line.folder / "scans")
    scalar.newEpisode("s", "B", 1, 0.5)
    earlier = scalar.getState()
    scalar.setCameraResolution(16, 16)
    scalar.makeAction(1, 1, -1)
    assert np.array_equal(earlier.rgb, state.rgb) and scalar.getState().rgb.shape == (16, 16, 3)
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
