from dataclasses import dataclass
from typing import NamedTuple

import pytest
import torch

from wayword import WaywordError
from wayword.features.support.devices import choose_hardware, leaves, to_device
from wayword.training.engine import distributed
from wayword.training.engine.loop import _merit
from wayword.training.engine.losses import Mean
from wayword.training.engine.optimizers import Muon, make_optimizers, set_learning_rates
from wayword.training.engine.settings import LoopSettings
from wayword.training.engine.trainer import Trainer
from wayword.training.policy.generative.settings import GenerativeSettings
from wayword.training.policy.map.settings import MapSettings
from wayword.training.policy.task import PolicyTask


def test_stacked_muon_equals_torchs():
    torch.manual_seed(0)
    starts = [torch.randn(shape) for shape in [(12, 40), (40, 12), (12, 40), (40, 12), (9, 9)]]
    ours, theirs = ([torch.nn.Parameter(start.clone()) for start in starts] for _ in range(2))
    fast = Muon(ours, weight_decay=0.1)
    fast.param_groups[0]["lr"] = torch.tensor(0.1)
    plain = torch.optim.Muon(theirs, 0.1, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(4):
        for number, (one, other) in enumerate(zip(ours[:-1], theirs, strict=False)):
            one.grad = other.grad = 10**number * torch.randn(one.shape)
        fast.step()
        plain.step()
    for one, other, start in zip(ours, theirs, starts, strict=True):
        assert (one - other).norm() <= 0.05 * (other - start).norm()
    assert not ours[0].equal(starts[0]) and ours[-1].equal(starts[-1])
    torch.testing.assert_close(fast.state_dict()["state"], plain.state_dict()["state"])


def test_means_add_term_by_term():
    steps = Mean(torch.tensor([6.0, 4.0, 0.0]), torch.tensor([3, 1, 0]))
    words = Mean(torch.tensor(10.0), torch.tensor(5))
    assert (torch.tensor(0.25) + steps + 0.5 * words).value() == 0.25 + 2 + 4 + 1
    assert steps.share() == steps.value()


def test_the_best_checkpoint_goes_by_the_metrics_direction():
    assert _merit({"sr": 0.5}, "sr") > _merit({"sr": 0.4}, "sr")
    assert _merit({"ne": 3.0}, "ne") > _merit({"ne": 4.0}, "ne") > _merit({"ne": torch.nan}, "ne")


def test_nested_records_are_uploaded_whole():
    class Pair(NamedTuple):
        rows: torch.Tensor
        flag: bool

    @dataclass(frozen=True)
    class Record:
        pair: Pair
        absent: None = None

    (moved,) = to_device((Record(Pair(torch.ones(2), True)),), torch.device("meta"))
    assert moved.pair.rows.is_meta and leaves(moved)[1:] == [True, None]


def test_graphs_are_refused_where_they_cannot_be_had(monkeypatch):
    settings = LoopSettings(name="mine", cuda_graphs=True, optimizer="muon", device="cpu")
    settings.check_device("cuda")
    with pytest.raises(WaywordError, match="needs a GPU"):
        settings.check_device()
    monkeypatch.setattr(distributed, "world_size", lambda: 2)
    with pytest.raises(WaywordError, match="one process"):
        settings.check_device("cuda")


def test_graphs_are_the_default_only_where_they_can_be_had(monkeypatch):
    settings = MapSettings()
    assert settings.asks_for_graphs("cuda", replayable=True)
    assert not settings.asks_for_graphs("cuda", replayable=False)
    assert not settings.asks_for_graphs("cpu", replayable=True)
    assert not MapSettings(cuda_graphs=False).asks_for_graphs("cuda", replayable=True)
    for kind in (GenerativeSettings, LoopSettings):
        assert not kind(name="mine").asks_for_graphs("cuda", replayable=True)
        assert kind(name="mine", cuda_graphs=True).asks_for_graphs("cuda", replayable=True)
    monkeypatch.setattr(distributed, "world_size", lambda: 2)
    assert not settings.asks_for_graphs("cuda", replayable=True)


def test_a_process_takes_its_own_gpu_only_if_it_trains_on_one(monkeypatch):
    taken = []
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", taken.append)
    assert choose_hardware("cpu", "fp32").device.type == "cpu" and not taken
    assert [choose_hardware("auto", "fp32").device] == taken == [torch.device("cuda:1")]


@pytest.mark.parametrize("passes", [2, 3])
def test_accumulated_gradients_equal_those_of_one_pass(generated, passes):
    def gradients(accumulate):
        plain = {"dropout": 0, "own_walks": 0, "clip": None, "batch_size": 6}
        settings = MapSettings(hidden_size=16, accumulate=accumulate, **plain)
        task = PolicyTask(generated, settings, [], choose_hardware("cpu", "fp32"))
        sizes, losses = [], task.losses
        task.losses = lambda batch: sizes.append(len(batch.tokens)) or losses(batch)
        loss = Trainer(task, settings, task.hardware).step()["loss"]
        assert sizes == [6 // accumulate] * accumulate
        return loss, *(weight.grad for weight in task.model.parameters())

    torch.testing.assert_close(gradients(passes), gradients(1), atol=1e-4, rtol=1e-3)


def test_accumulation_is_refused_where_it_cannot_act():
    with pytest.raises(ValueError, match="cannot exceed batch_size"):
        MapSettings(accumulate=5, batch_size=4)
    with pytest.raises(ValueError, match="cannot replay gradient accumulation"):
        MapSettings(accumulate=2, cuda_graphs=True)
    assert not MapSettings(accumulate=2).asks_for_graphs("cuda", replayable=True)


@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_a_module_with_its_own_rate_follows_the_schedule_from_that_peak(optimizer):
    model = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(3)))
    model[1].learning_rate, model[2].learning_rate = 1e-4, 0
    settings = LoopSettings(name="mine", optimizer=optimizer, learning_rate=0.1, warmup=1)
    before = [layer.weight.clone() for layer in model]
    model(torch.randn(8, 4)).square().sum().backward()
    for each in make_optimizers(model, settings, torch.device("cpu")).values():
        set_learning_rates(each, settings, 0)
        each.step()
    moved = [(layer.weight - old).abs().max() for layer, old in zip(model, before, strict=True)]
    assert moved[0] > 5e-3 and moved[2] == 0
    assert moved[1].item() == pytest.approx(0.5e-4, rel=0.01)  # Adam's first step is its rate
