"""How often one training iteration of each model would wait for a GPU, and launch a kernel.

The models are untrained and have their default settings, on R2R's captions. The counts are taken
on the CPU, in ``simulated_gpu``.
"""

from pathlib import Path

import torch
from measure import Figure, captions_snapshot
from simulated_gpu import DEVICE, Launches, SimulatedGpu

from wayword.features.support.devices import Hardware
from wayword.training.engine.trainer import Trainer
from wayword.training.policy.task import PolicyTask
from wayword.training.registry import MODELS
from wayword.training.speaker.task import SpeakerTask

_CASES = {
    "speaker": {"alignment_start": 0},
    "transformer": {"alignment_start": 0},
    "discriminative": {},
    "generative": {},
    "map": {"own_walks": 1},
}


def _counts(snapshot, settings) -> tuple[int, int, int]:
    hardware, steps = Hardware(DEVICE, torch.float32), []
    with SimulatedGpu() as gpu:
        if settings.role == "speaker":
            task = SpeakerTask(snapshot, settings, hardware)
        else:
            task = PolicyTask(snapshot, settings, [], hardware)
            observe = task.environment.observe
            task.environment.observe = lambda *given: steps.append(1) or observe(*given)
        trainer = Trainer(task, settings, hardware)
        trainer.step()  # The optimiser allocates in its first.
        gpu.waits.clear(), steps.clear()
        with Launches() as launches:
            trainer.step()
        return gpu.waits.total(), launches.count, len(steps)


def figures(scratch: Path):
    snapshot = captions_snapshot(scratch)
    for kind, changes in _CASES.items():
        waits, launches, steps = _counts(snapshot, MODELS.get(kind)(**changes))
        detail = f"in {steps} steps of a rollout" if steps else ""
        yield Figure(f"{kind}_waits", waits, f"<= {steps + 2 * (kind == 'map')}", detail)
        yield Figure(f"{kind}_launches", launches, "", detail)
