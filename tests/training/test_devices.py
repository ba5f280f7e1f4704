"""What can be known of the GPU path without a GPU."""

import numpy as np
import pytest
import torch
from simulated_gpu import DEVICE, SimulatedGpu, WrongDevice
from toy import needs_gpu

from wayword.features.store.tables import load_split
from wayword.features.support import devices
from wayword.features.support.devices import Hardware, choose_hardware, upload
from wayword.training.engine.checkpoints import save_checkpoint
from wayword.training.engine.trainer import Trainer
from wayword.training.policy import follower, trained
from wayword.training.policy.task import PolicyTask, PretrainingTask
from wayword.training.registry import MODELS
from wayword.training.speaker.decoding import trained as decoding
from wayword.training.speaker.reward import RewardTask
from wayword.training.speaker.settings import DecodingSettings
from wayword.training.speaker.task import SpeakerTask

GPU = Hardware(DEVICE, torch.float32)
SMALL = {"hidden_size": 16, "batch_size": 6, "average": 0.9}
POLICY = SMALL | {"mirror": True, "feature_dropout": 0.1, "word_dropout": 0.1, "max_steps": 6}
SPEAKER = SMALL | {"alignment_start": 0, "max_generated": 8, "max_length": 20, "standardise": True}
POLICIES = [
    ("discriminative", {"teacher": "supervised"}),
    ("generative", {"teacher": "fidelity", "optimizer": "muon"}),
    ("map", {"own_walks": 1, "max_visits": 5}),
    ("map", {"own_walks": 0, "teacher": "shortest"}),
]


@pytest.fixture
def gpu(monkeypatch):
    for module in (follower, trained, decoding):
        monkeypatch.setattr(module, "choose_hardware", lambda *_: GPU)
    with SimulatedGpu() as simulated:
        yield simulated


class Forgetful(torch.autograd.Function):
    @staticmethod
    def forward(ctx, values):
        return values.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * torch.ones(3)


@pytest.mark.parametrize(
    "slip",
    [
        lambda there: there + torch.arange(3),
        lambda there: torch.cat([there, torch.from_numpy(np.ones(3))]),
        lambda there: torch.nn.Linear(3, 1)(there),
        lambda there: torch.ones(3)[there.long()],
        lambda there: there * there.cpu(),
        lambda there: there.numpy(),
        lambda there: Forgetful.apply(there.requires_grad_()).sum().backward(),
    ],
)
def test_the_stand_in_refuses_what_cuda_would(gpu, slip):
    there = torch.ones(3, device=DEVICE)
    assert (there * torch.tensor(2) + upload([1, 2, 3], there.device)).tolist() == [3, 4, 5]
    assert gpu.waits.total() == 1 and not there.is_cpu
    with pytest.raises(WrongDevice):
        slip(there)


def waits_of(gpu, work):
    gpu.waits.clear()
    work()
    return gpu.waits.total()


@pytest.mark.parametrize(("kind", "changes"), POLICIES)
def test_a_policy_keeps_to_its_device_and_waits_once_a_step(
    policy_build, gpu, tmp_path, kind, changes
):
    snapshot = policy_build[3]
    task = PolicyTask(snapshot, MODELS.get(kind)(**POLICY | changes), [], GPU)
    trainer, environment, steps = Trainer(task, task.settings, GPU), task.environment, []
    observation = environment._observation
    environment._observation = lambda *given: steps.append(1) or observation(*given)
    # The map's one pass then asks how many options and visits its walks had.
    assert 0 < waits_of(gpu, trainer.step) <= len(steps) + 2 * (kind == "map"), +gpu.waits
    steps.clear()
    assert 0 < waits_of(gpu, lambda: task.validate(task.model.eval())) <= len(steps), +gpu.waits
    if kind == "generative":
        first = Trainer(PretrainingTask(task, task.settings), task.settings, GPU)
        assert not waits_of(gpu, first.step), +gpu.waits
        assert first.task.validate(task.model.eval())["log_likelihood"] < 0

    save_checkpoint(checkpoint := tmp_path / "best.pt", task.card, trainer.weights())
    episodes = load_split(snapshot, "val_unseen")[:3]
    navigator = trained.Navigator([checkpoint], snapshot, episodes)
    assert len(navigator.submission(navigator.walk(backtrack=True))) == 9
    assert navigator.traces(navigator.walk(traced=True), navigator.walk(0.5, False, True, True))
    judge = follower.Follower(checkpoint, snapshot, {episode.scan for episode in episodes})
    logs = judge.log_probabilities(episodes, [episode.instructions for episode in episodes])
    assert np.isfinite(logs).all()


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("speaker", {}),
        ("speaker", {"preset": "row1", "knowledge": "attention", "contrastive_loss": True}),
        ("transformer", {"mirror": True, "optimizer": "muon"}),
    ],
)
def test_a_speaker_keeps_to_its_device_and_trains_without_waiting(
    demo_build, gpu, tmp_path, kind, changes
):
    snapshot, settings = demo_build[3], MODELS.get(kind)(**SPEAKER | changes)
    task = SpeakerTask(snapshot, settings, GPU)
    trainer = Trainer(task, settings, GPU)
    assert not waits_of(gpu, trainer.step), +gpu.waits
    assert task.validate(task.model.eval())["cider"] >= 0

    save_checkpoint(checkpoint := tmp_path / "best.pt", task.card, trainer.weights())
    episodes = load_split(snapshot, "val_unseen")[:3]
    speaker = decoding.TrainedSpeaker(checkpoint, snapshot, {e.scan for e in episodes})
    assert len(speaker.describe(episodes, DecodingSettings(beams=2, samples=2, references=3))) == 3
    stage = MODELS.get(kind)(**SPEAKER | changes, reward={"batch_size": 2}).rewarded(
        str(checkpoint)
    )
    assert Trainer(RewardTask(snapshot, stage, GPU), stage, GPU).step()["loss"].isfinite()


@needs_gpu
@pytest.mark.parametrize("kind", ["speaker", "map"])
def test_features_in_pinned_memory_train_as_those_on_the_gpu_do(policy_build, monkeypatch, kind):
    def losses():
        settings, hardware = MODELS.get(kind)(**SMALL), choose_hardware("cuda", "fp32")
        before = torch.cuda.memory_allocated()
        table = devices.large_table((1 << 20,), torch.float32, hardware.device)
        allocated = torch.cuda.memory_allocated() - before
        assert table.is_cuda and table.fill_(1).sum() == 1 << 20
        arguments = [[]] if kind == "map" else []
        task = (PolicyTask if arguments else SpeakerTask)(
            policy_build[3], settings, *arguments, hardware
        )
        trainer = Trainer(task, settings, hardware)
        return allocated, [trainer.step()["loss"].item() for _ in range(3)]

    resident = losses()
    monkeypatch.setattr(devices, "_GPU_SHARE", 0)
    pinned = losses()
    assert resident[0] >= 1 << 22 and pinned[0] <= 0
    assert pinned[1] == pytest.approx(resident[1], rel=1e-3)
