import pytest
import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from wayword.features.support.devices import choose_hardware
from wayword.training.policy.task import PolicyTask
from wayword.training.registry import MODELS
from wayword.training.speaker.task import SpeakerTask


@pytest.fixture
def group(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", f"file://{tmp_path}/group", rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


@pytest.mark.parametrize("kind", MODELS.ours)
def test_every_model_gives_the_same_gradients_when_wrapped(policy_build, group, kind):
    settings = MODELS.get(kind)(hidden_size=16, batch_size=4)
    snapshot, hardware = policy_build[3], choose_hardware("cpu", "fp32")
    if settings.role == "speaker":
        task = SpeakerTask(snapshot, settings, hardware)
    else:
        task = PolicyTask(snapshot, settings, [], hardware)
    plain, gradients = task.model, []
    wrapped = DistributedDataParallel(plain)
    # A second pass is refused if the first left a parameter without its gradient.
    for task.model in (plain, wrapped, wrapped):
        torch.manual_seed(0)
        plain.zero_grad()
        task.losses(*task.batch(0))["loss"].backward()
        gradients.append([parameter.grad.clone() for parameter in plain.parameters()])
    torch.testing.assert_close(gradients[0], gradients[2])
