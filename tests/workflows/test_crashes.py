import os
import signal

import pytest
from campaign import Campaign, result_of
from sample import command, unpack

from wayword.training.engine.checkpoints import load_checkpoint
from wayword.training.engine.trainer import Trainer
from wayword.workflows.maintenance import checks as maintenance
from wayword.workflows.recipe_files import load_recipe
from wayword.workflows.run import steps

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    return Campaign(tmp_path_factory.mktemp("campaign"))


@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        *(("kill", seed) for seed in range(3)),
        *((kind, 0) for kind in ("term", "interrupt", "overlap", "file-limit")),
    ],
)
def test_disturbed_run_ends_as_an_undisturbed_one(campaign, kind, seed):
    stage = campaign.trial(kind, seed)
    assert kind != "file-limit" or stage != "after the end"


@pytest.mark.parametrize("name", ["val_seen.json", "val_seen.json.sha256", "val_seen.scored"])
def test_kill_between_the_files_of_a_prediction(campaign, name):
    number = next(
        number
        for number, path in enumerate(campaign.published)
        if "runs/discriminative/" in path and path.endswith(name)
    )
    assert campaign.trial("every-file", number) != "after the end"


def during_iteration(monkeypatch, number, action):
    step, done = Trainer.step, []

    def disturbed(trainer):
        if trainer.iteration == number and not done:
            done.append(True)
            action()
        return step(trainer)

    monkeypatch.setattr(Trainer, "step", disturbed)


def test_sigterm_saves_first_and_is_recorded(cli, campaign, tmp_path, monkeypatch):
    during_iteration(monkeypatch, 12, lambda: os.kill(os.getpid(), signal.SIGTERM))
    assert cli(*command("run", campaign.data, "work")).status == 143
    (last,) = tmp_path.glob("work/runs/speaker/*/last.pt")
    assert load_checkpoint(last)[1]["iteration"] == 13
    assert cli("sql", "SELECT status FROM runs", "--json").json == [{"status": "stopped"}]


def test_build_and_gc_while_training_reads(cli, campaign, tmp_path, monkeypatch):
    data, work = unpack(tmp_path, "data/") / "data", tmp_path / "work"
    arguments = command("run", data, work)
    assert cli(*command("run", data, "calm")).status == 0
    original = (views := data / "views.tsv").read_text()
    recipe = load_recipe(arguments[1], [a.removeprefix("--set=") for a in arguments[4:]])

    def rebuild():
        views.write_text(original.replace("AAAAAAAA", "AACAPwAA", 1))
        assert steps.build(recipe, data, work).total("built") == 1
        assert not maintenance.collect(work, delete=True).busy

    # Before the first checkpoint, only the trainer's lease keeps its snapshot.
    during_iteration(monkeypatch, 2, rebuild)
    assert cli(*arguments).status == 0
    assert result_of(work)[1:] == result_of(tmp_path / "calm")[1:]
    assert result_of(work)[0] != result_of(tmp_path / "calm")[0]
