"""A drop-in replacement for the Matterport3D simulator's ``MatterSim`` module, in pure Python."""

import sys
from importlib import import_module
from pathlib import Path

FOLDER = Path(__file__).parent / "dropin"
"""Holds ``MatterSim.py``, and no other module that ``PYTHONPATH`` could expose."""


def use_simulator() -> None:
    """Make ``import MatterSim`` give Wayword's drop-in replacement from now on, in this process."""
    sys.modules["MatterSim"] = import_module("wayword.features.simulator.dropin.MatterSim")
