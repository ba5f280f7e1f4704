"""Every built-in model's iteration is one that a CUDA graph can replay. This needs no GPU."""

from collections import defaultdict

import pytest
import torch
from meta_device import MAX_SHAPES, META, Capture, NotCapturable

from wayword.features.support.devices import to_device
from wayword.training.checker.task import CheckerTask
from wayword.training.engine.shapes import forcing_fixed_shapes
from wayword.training.engine.trainer import Trainer, shapes_of
from wayword.training.policy.map.inputs import ObjectCount
from wayword.training.policy.task import PolicyTask, PretrainingTask
from wayword.training.registry import MODELS
from wayword.training.speaker.task import SpeakerTask

SMALL = {"hidden_size": 16, "batch_size": 6, "optimizer": "muon", "clip": 5}
POLICY = SMALL | {"mirror": True, "feature_dropout": 0.1, "word_dropout": 0.1, "max_steps": 6}
SPEAKER = SMALL | {"alignment_start": 0, "standardise": True}
CASES = {
    "grounded": ("speaker", SPEAKER),
    "kefa": ("speaker", SPEAKER | {"preset": "kefa", "optimizer": "adam"}),
    "student": ("speaker", SPEAKER | {"preset": "row1", "knowledge": "attention"}),
    "release": ("speaker", SPEAKER | {"preset": "release"}),
    "gru": ("speaker", SPEAKER | {"preset": "row3"}),
    "transformer": ("transformer", SPEAKER | {"mirror": True}),
    "discriminative": ("discriminative", POLICY | {"teacher": "supervised"}),
    "generative": ("generative", POLICY | {"teacher": "fidelity"}),
    "pretraining": ("generative", POLICY),
    "map": ("map", POLICY | {"own_walks": 1, "max_visits": 5}),
    "tolerant map": ("map", POLICY | {"max_visits": 5, "teacher": "shortest", "tolerance": 1}),
    "taught map": ("map", POLICY | {"own_walks": 0, "max_visits": 5, "teacher": "shortest"}),
    "checker": ("checker", SMALL),
}


def trainer_on_meta(snapshot, case):
    kind, changes = CASES[case]
    settings = MODELS.get(kind)(**changes)
    if settings.role == "speaker":
        task = SpeakerTask(snapshot, settings, META)
    elif settings.role == "checker":
        task = CheckerTask(snapshot, settings, META)
    else:
        task = PolicyTask(snapshot, settings, [], META)
    if case == "tolerant map":  # as on REVERIE, whose objects the generated scans lack
        task.model.object_count = ObjectCount(settings.hidden_size).to(META.device)
        task.environment.object_count = torch.ones_like(task.environment.target[:, 0])
    if case == "pretraining":
        task = PretrainingTask(task, settings)
    trainer = Trainer(task, settings, META)
    # The fused Adam allocates its state only on a real device.
    adam = trainer.optimizers["optimizer"]
    for weight in adam.param_groups[0]["params"]:
        moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
        adam.state[weight] = moments | {"step": weight.new_zeros(())}
    return trainer


def test_every_built_in_model_is_checked():
    assert {kind for kind, _ in CASES.values()} == {
        name for name in MODELS.ours if not MODELS.get(name).outdoors
    }


@pytest.mark.parametrize(
    "slip",
    [
        lambda there: there.sum().item(),
        lambda there: bool(there.any()),
        lambda there: there.nonzero(),
        lambda there: there[there > 0],
        lambda there: there.unique(),
        lambda there: there[[0, 2]],
        lambda there: there[torch.arange(2)],
        lambda there: there + torch.tensor([1, 2, 3], device=there.device),
        lambda there: there + torch.ones(3).to(there.device),
        lambda there: there * torch.rand(()),
        lambda there: there.__setitem__(there.long(), 1),
        lambda there: there.__setitem__(there > 0, there),
    ],
)
def test_what_a_graph_cannot_hold_is_refused(slip):
    there = torch.ones(3, device=META.device)
    with Capture() as capture:
        there[there > 0] = 2
        assert (there[there.long()] * 2).shape == (3,)
    assert capture.launches
    with pytest.raises((NotCapturable, NotImplementedError, RuntimeError)), Capture():
        slip(there)


@pytest.mark.parametrize("case", CASES)
def test_an_iteration_launches_the_same_for_all_batches_of_a_shape(generated, case):
    trainer = trainer_on_meta(generated, case)
    assert trainer.task.replayable
    by_shape = defaultdict(list)
    with forcing_fixed_shapes():
        for iteration in range(80):
            batch = trainer.task.batch(iteration)
            by_shape[shapes_of(batch)].append(batch)
    assert len(by_shape) <= MAX_SHAPES

    first, second, third, *_ = to_device(tuple(max(by_shape.values(), key=len)), META.device)
    trainer.update(first)  # Muon allocates its state, as before a capture.
    launches = []
    for batch in (second, third):
        with Capture() as capture:
            assert trainer.update(batch)["loss"].shape == ()
        launches.append(capture.launches)
    assert launches[0] == launches[1]
    names = {operator.overloadpacket.__name__ for operator, _ in launches[0]}
    assert "_fused_adam_" in names
    assert "_foreach_lerp_" in names or trainer.settings.optimizer == "adam"
