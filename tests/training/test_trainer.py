"""The moving average, and what a trainer does around CUDA's calls, which are stood in for."""

import gc
import weakref
from contextlib import contextmanager
from unittest.mock import MagicMock

import torch
from torch import nn

from wayword.features.support.devices import choose_hardware
from wayword.training.engine.settings import LoopSettings
from wayword.training.engine.trainer import Trainer

CPU = choose_hardware("cpu", "fp32")


class Regression:
    replayable = True

    def __init__(self):
        torch.manual_seed(0)
        self.model = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 1))
        self.parts = [self.model]

    def batch(self, iteration):
        return (5 + torch.randn(16, 3),)

    def losses(self, points):
        return {"loss": (self.model(points) - 1).square().mean()}


def test_the_average_has_averaged_weights_and_the_live_buffers():
    settings = LoopSettings(name="mine", average=0.5, learning_rate=0.1)
    trainer = Trainer(Regression(), settings, CPU)
    expected = {name: weight.clone() for name, weight in trainer.model.named_parameters()}
    for done in range(1, 21):
        trainer.step()
        decay = min(0.5, done / (done + 9))
        for name, weight in trainer.model.named_parameters():
            expected[name] = decay * expected[name] + (1 - decay) * weight
    kept = trainer.weights()["model"]
    torch.testing.assert_close(kept, expected | dict(trainer.model.named_buffers()))
    assert kept["0.num_batches_tracked"] == 20 and kept["0.running_mean"].min() > 4
    assert not kept["1.weight"].allclose(trainer.model[1].weight)


def test_no_garbage_is_collected_in_a_capture_and_a_finished_trainer_is_freed(monkeypatch):
    collecting = []

    @contextmanager
    def capture(*_):
        yield
        collecting.append(gc.isenabled())

    for name in ("Stream", "graph_pool_handle", "current_stream", "device", "stream", "CUDAGraph"):
        monkeypatch.setattr(torch.cuda, name, MagicMock())
    monkeypatch.setattr(torch.cuda, "graph", capture)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    monkeypatch.setattr(LoopSettings, "check_device", lambda *_: None)
    settings = LoopSettings(name="mine", cuda_graphs=True)
    Trainer(Regression(), settings, CPU)  # torch's imports, the first time, keep their callers
    trainer = Trainer(Regression(), settings, CPU)
    for _ in range(3):
        trainer.step()
    assert collecting == [False] and gc.isenabled()
    held = [weakref.ref(part) for part in (trainer, trainer.replayer, trainer.model)]
    del trainer
    assert [part() for part in held] == [None] * 3
