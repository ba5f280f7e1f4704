"""A program for the Matterport3D simulator, which walks each path by turning and stepping.

It imports nothing of Wayword's. Run `wayword demo` first, and then:

    export PYTHONPATH=$(wayword simulator):$PYTHONPATH
    python examples/simulator_loop.py work/demo/demo-data
"""

import json
import math
import sys
from pathlib import Path

import MatterSim


def step_to(simulator, viewpoint):
    """Turn right until a neighbour is in sight, and move there."""
    for _ in range(12):
        (state,) = simulator.getState()
        for index, place in enumerate(state.navigableLocations):
            if place.viewpointId == viewpoint:
                return simulator.makeAction([index], [0], [0])
        simulator.makeAction([0], [1], [0])
    raise LookupError(f"{viewpoint} is not in sight")


def main(data):
    simulator = MatterSim.Simulator()
    simulator.setNavGraphPath(f"{data}/connectivity")
    simulator.setDatasetPath(f"{data}/scans")
    simulator.setDiscretizedViewingAngles(True)
    simulator.setCameraResolution(640, 480)
    simulator.setCameraVFOV(math.radians(60))
    simulator.initialize()
    items, arrived = json.loads(Path(data, "Demo_val_unseen.json").read_bytes()), 0
    for item in items:
        simulator.newEpisode([item["scan"]], item["path"][:1], [item["heading"]], [0])
        for viewpoint in item["path"][1:]:
            step_to(simulator, viewpoint)
        (state,) = simulator.getState()
        arrived += state.location.viewpointId == item["path"][-1]
    print(f"The last image's shape: {state.rgb.shape}")
    print(f"Success rate: {arrived / len(items):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
