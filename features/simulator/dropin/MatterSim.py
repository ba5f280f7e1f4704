"""Wayword's stand-in for the Matterport3D simulator. See docs/simulator.md."""

from wayword.features.simulator.simulator import Simulator, cbf
from wayword.features.simulator.states import SimState, ViewPoint

__all__ = ["SimState", "Simulator", "ViewPoint", "cbf"]
