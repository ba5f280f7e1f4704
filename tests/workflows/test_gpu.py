"""`wayword gpu`, and its checks as tests."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from toy import needs_gpu

from wayword.features.store.tables import load_graph, load_split
from wayword.features.support.errors import WaywordError
from wayword.training.engine.trainer import Trainer
from wayword.training.registry import MODELS
from wayword.workflows.gpu import checks
from wayword.workflows.gpu.trial import packaged_models

CASES = [pytest.param(check, "cpu") for check in checks.ON_ANY_DEVICE] + [
    pytest.param(check, "cuda", marks=needs_gpu) for check in checks.ON_ANY_DEVICE + checks.ON_CUDA
]


@pytest.mark.slow
@pytest.mark.parametrize("name", [k for k in MODELS.ours if not MODELS.get(k).outdoors])
@pytest.mark.parametrize(("check", "device"), CASES)
def test_each_model_passes_each_check(generated, check, device, name):
    ((settings, _),) = packaged_models([name], device)
    check(generated, settings)


@needs_gpu
def test_graphs_are_replayed_by_default_and_say_when_they_do_not_fit(generated):
    ((settings, _),) = packaged_models(["map"], "cuda")
    trainer = checks.make_trainer(generated, settings, cuda_graphs=None, batch_size=256)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.001)
    try:
        with pytest.raises(WaywordError, match="set cuda_graphs to false"):
            trainer.step()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_generated_houses_have_the_shapes_of_r2r(generated):
    neighbours = load_graph(generated.open("graphs", "house0"), "house0").adjacent.sum(axis=1)
    assert 3.7 < neighbours.mean() < 4.5 and neighbours.max() == 13
    episodes = load_split(generated, "train")
    assert {len(episode.path) for episode in episodes} == {5, 6, 7}
    assert 27 < np.mean([len(text.split()) for e in episodes for text in e.instructions]) < 34


@pytest.mark.slow
def test_a_failed_check_is_named_and_the_others_still_run(cli, monkeypatch):
    def step(trainer):
        raise RuntimeError("out of memory")

    monkeypatch.setattr(Trainer, "step", step)
    outcome = cli("gpu", "map", "--device=cpu", "--houses=1")
    assert outcome.status == 1 and outcome.out.count("RuntimeError: out of memory") == 3
    cli("gpu", "--device=cuda:99").refused("cuda:99 was asked for")
    cli("gpu", "nosuch", "--device=cpu").refused("nosuch", "map")


@pytest.mark.slow
def test_the_command_needs_only_the_training_extra(tmp_path):
    absent = "apache_beam", "gensim", "h5py", "jpype", "timm", "transformers", "pytest"
    code = f"import sys; sys.modules.update(dict.fromkeys({absent}))\n"
    code += "from wayword.workflows.cli import main; main()"
    arguments = "gpu", "transformer", "map", "--device=cpu", "--houses=1", "--seconds=0"
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments],
        env=os.environ | {"PATH": "", "JAVA_HOME": "", "HF_HUB_OFFLINE": "1"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("passed") == 4 and "min for 10,500 iterations" in done.stdout
