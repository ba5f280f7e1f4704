"""One training iteration of the whole KEFA speaker at the paper's sizes, against a plain one.

Routes, instructions and knowledge are R2R's. The 2,048-wide features are random.
"""

from dataclasses import replace
from itertools import count
from pathlib import Path

import torch
from measure import captions_snapshot, ratio, seconds_per_call
from plain_speaker import PlainSpeaker
from products import product_figures

from wayword.features.support.devices import choose_hardware, to_device
from wayword.training.engine.trainer import Trainer
from wayword.training.speaker.kefa.settings import KefaSettings
from wayword.training.speaker.task import SpeakerTask


def paper_task(snapshot, settings, hardware) -> SpeakerTask:
    task, device = SpeakerTask(snapshot, settings, hardware), hardware.device
    features = torch.rand((len(task.world.features), 36, 2048), dtype=hardware.dtype, device=device)
    task.world = replace(task.world, features=features)
    task.model = settings.build(len(task.vocabulary), 2048, task.facts.width).to(device)
    return task


def figures(scratch: Path):
    settings, hardware = KefaSettings(preset="kefa", alignment_start=0), choose_hardware()
    task, device = paper_task(captions_snapshot(scratch), settings, hardware), hardware.device
    plain = PlainSpeaker(task, packed=False).to(device)
    optimizer = torch.optim.Adam(plain.parameters(), settings.learning_rate, foreach=False)
    iterations = count()

    def plain_step():
        chosen = task.batches[next(iterations)]
        batch = task.routes.batch(task.texts.route[chosen]), task.texts.batch(chosen)
        loss = plain(*(to_device(part, device) for part in batch))["loss"]
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), settings.clip)
        optimizer.step()
        loss.item()

    slow = seconds_per_call(plain_step, 2, 12)
    trainer = Trainer(task, settings, hardware)
    # Long enough to meet batches of every length.
    fast = seconds_per_call(lambda: trainer.step()["loss"].item(), 40, 110)
    yield ratio("speaker_step", ">= 7", slow, fast)
    trainer.iteration = 40  # the same batches again
    yield from product_figures("speaker", trainer.step, 110, fast, hardware)
