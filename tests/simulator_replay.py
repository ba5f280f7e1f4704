"""Replays recorded calls through ``MatterSim``, and prints how many states each API matched.

It runs on Python 3.6 with nothing installed: ``python simulator_replay.py TRACES GRAPHS``.
"""

# ruff: noqa: B905

import gzip
import json
import sys

SETTERS = {
    "discretized": "setDiscretizedViewingAngles",
    "restricted": "setRestrictedNavigation",
    "resolution": "setCameraResolution",
    "vfov": "setCameraVFOV",
    "elevation_limits": "setElevationLimits",
    "batch_size": "setBatchSize",
}
FIELDS = "scanId", "step", "heading", "elevation", "viewIndex"


def configure(simulator, graphs, config):
    simulator.setNavGraphPath(graphs)
    for key, value in config.items():
        if value is not None:
            arguments = value if isinstance(value, (list, tuple)) else [value]
            getattr(simulator, SETTERS[key])(*arguments)
    return simulator


def check_state(state, recorded):
    found = [getattr(state, name) for name in FIELDS]
    for p in state.navigableLocations:
        found += [p.viewpointId, p.ix, *p.point, p.rel_heading, p.rel_elevation, p.rel_distance]
    wanted = [recorded[name] for name in FIELDS]
    wanted += [value for place in recorded["navigableLocations"] for value in place]
    assert len(found) == len(wanted), (found, wanted)
    assert all(a == b or abs(a - b) <= 1e-4 for a, b in zip(found, wanted)), (found, wanted)


def raised(method, arguments):
    try:
        method(*arguments)
    except Exception as error:
        return type(error).__name__
    return None


def replay(simulator, calls, scalar):
    compared = 0
    for call in calls:
        method, arguments = getattr(simulator, call["method"]), call["args"]
        if "error" in call:
            assert scalar or raised(method, arguments) == call["error"], call
            continue
        if scalar and not call["method"].startswith("set"):
            arguments = [values[0] for values in arguments]
        assert method(*arguments) == call.get("result")
        states = [simulator.getState()] if scalar else simulator.getState()
        assert len(states) == len(call["state"])
        for state, recorded in zip(states, call["state"]):
            check_state(state, recorded)
        compared += len(states)
    return compared


def main(traces, graphs):
    import MatterSim

    batched = scalar = 0
    with gzip.open(traces) as lines:
        for trace in map(json.loads, lines):
            simulator = configure(MatterSim.Simulator(), graphs, trace["config"])
            simulator.setRenderingEnabled(False)
            simulator.initialize()
            batched += replay(simulator, trace["calls"], scalar=False)
            if (trace["config"]["batch_size"] or 1) == 1:
                single = configure(MatterSim.Simulator(), graphs, trace["config"])
                single.init()
                scalar += replay(single, trace["calls"], scalar=True)
    state = simulator.getState()[0]
    assert state.rgb.shape[2] == 3 and state.depth.itemsize == 2
    print(batched, scalar)


if __name__ == "__main__":
    main(*sys.argv[1:])
