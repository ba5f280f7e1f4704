"""The papers' sizes on a GPU: the speaker's graphs and whole schedule, and the policy's pace."""

import sys
import time
from pathlib import Path

import bench_policy
import torch
from bench_speaker import paper_task
from measure import Figure, captions_snapshot, ratio, seconds_per_call

from wayword.features.support.devices import choose_hardware
from wayword.training.engine.loop import train
from wayword.training.engine.trainer import Trainer
from wayword.training.policy.generative import GenerativeSettings
from wayword.training.speaker.kefa.settings import KefaSettings


def figures(scratch: Path):
    if not torch.cuda.is_available():
        print("Skipping cuda: there is no GPU.", file=sys.stderr)
        return
    snapshot, hardware = captions_snapshot(scratch), choose_hardware()

    def seconds(cuda_graphs: bool, warm_up: int) -> float:
        settings = KefaSettings(alignment_start=0, cuda_graphs=cuda_graphs)
        trainer = Trainer(paper_task(snapshot, settings, hardware), settings, hardware)
        hundred = lambda: [trainer.step() for _ in range(100)][-1]["loss"].item()  # noqa: E731
        return seconds_per_call(hundred, warm_up, 2) / 100

    yield (gain := ratio("cuda_graphs", "> 1", seconds(False, 1), seconds(True, 6)))
    settings, began = KefaSettings(cuda_graphs=gain.value > 1), time.perf_counter()
    train(paper_task(snapshot, settings, hardware), settings, hardware, scratch, "cider")
    detail = f"80,000 iterations and 80 validations on {torch.cuda.get_device_name()}"
    yield Figure("cuda_paper_minutes", (time.perf_counter() - began) / 60, "<= 10", detail)

    settings = GenerativeSettings()
    trainer = Trainer(bench_policy.paper_task(snapshot, settings, hardware), settings, hardware)
    step = seconds_per_call(lambda: trainer.step()["loss"].item(), 500, 500)
    detail = f"100,000 iterations, at the {step * 1000:.1f} ms of iterations 501 to 1,000"
    yield Figure("cuda_generative_minutes", step * 100_000 / 60, "<= 60", detail)
