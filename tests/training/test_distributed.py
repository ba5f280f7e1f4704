import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel
from toy import POLICY_SETS

from wayword.training.engine.checkpoints import load_checkpoint
from wayword.training.registry import MODELS
from wayword.workflows.gpu.checks import make_trainer


@pytest.fixture
def group(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", f"file://{tmp_path}/group", rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


@pytest.mark.parametrize("kind", [k for k in MODELS.ours if not MODELS.get(k).outdoors])
def test_every_model_gives_the_same_gradients_when_wrapped(policy_build, group, kind):
    settings = MODELS.get(kind)(hidden_size=16, batch_size=4, device="cpu", precision="fp32")
    trainer = make_trainer(policy_build[3], settings)
    plain, gradients = trainer._objective, []
    wrapped = DistributedDataParallel(plain)
    # A second pass is refused if the first left a parameter without its gradient.
    for objective in (plain, wrapped, wrapped):
        torch.manual_seed(0)
        plain.zero_grad()
        objective(*trainer.task.batch(0))["loss"].backward()
        gradients.append([parameter.grad.clone() for parameter in plain.parameters()])
    torch.testing.assert_close(gradients[0], gradients[2])


def on_two_ranks(folder, stop_at, *arguments):
    script = Path(__file__).with_name("rank.py")
    commands = [
        [sys.executable, script, folder / f"meeting{stop_at}", n, stop_at, *arguments] for n in "01"
    ]
    processes = [
        subprocess.Popen(list(map(str, c)), stdout=subprocess.PIPE, text=True) for c in commands
    ]
    try:
        return [(process.communicate(timeout=200)[0], process.returncode) for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "own", "stop_at"),
    [
        ("speaker", "alignment_start=0 contrastive_loss=true hidden_size=16", 3),
        ("generative", "eta=0 hidden_size=16 projection_size=8 pretrain_iterations=2", 0),
        ("map", "own_walks=0 hidden_size=16 projection_size=4", 0),
    ],
)
def test_two_ranks_give_one_ranks_weights_and_only_one_writes(
    cli, policy_build, tmp_path, model, own, stop_at
):
    # Each rank draws its own random numbers, so nothing may be left to chance.
    keys = f"{own} dropout=0 feature_dropout=0 iterations=6 batch_size=5 precision=fp32".split()
    keys += "learning_rate=1e-4", "warmup=0"
    options = [f"--set={key}" for key in (*POLICY_SETS, *(f"{model}.{key}" for key in keys))]
    for name in ("one", "two"):
        shutil.copytree(policy_build[2] / "store", tmp_path / name / "store")
    command = "fit", "demo", model, *options, "--work"
    alone = Path(cli(*command, tmp_path / "one").out.strip())
    if stop_at:
        assert on_two_ranks(tmp_path, stop_at, *command, tmp_path / "two") == [("", 143)] * 2
        (saved,) = (tmp_path / "two").glob("runs/*/*/last.pt")
        assert load_checkpoint(saved)[1]["iteration"] == stop_at
    (printed, status), other = on_two_ranks(tmp_path, 0, *command, tmp_path / "two")
    assert (status, other) == (0, ("", 0))
    ours, theirs = (
        load_checkpoint(p.with_name("last.pt"))[1] for p in (Path(printed.strip()), alone)
    )
    # Adam turns a gradient that is all rounding error into a whole step, so a few may differ.
    flat = [torch.cat([t.flatten().float() for t in s["model"].values()]) for s in (ours, theirs)]
    assert ((flat[0] - flat[1]).abs() < 1e-6).float().mean() > 0.99
    # Its steps hardly depend on the gradients' scale, so compare their running means too.
    moments = ours["optimizer"]["state"], theirs["optimizer"]["state"]
    torch.testing.assert_close(*moments, rtol=1e-2, atol=1e-4)
