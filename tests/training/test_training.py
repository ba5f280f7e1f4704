import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from toy import Trap, episode, write_lines

from wayword.training.engine.checkpoints import load_checkpoint
from wayword.training.engine.trainer import Trainer

QUICK = [
    "hidden_size=16",
    "iterations=12",
    "validate_every=4",
    "log_every=2",
    "alignment_start=3",
    "average=0.9",
]
PLAIN = [
    "episodes.val_seen=Toy_train.json",
    "holdout.trained=val_seen",
    "evaluate.splits=['val_seen']",
    *(f"speaker.{key}" for key in ("preset=plain", "hidden_size=8", "iterations=2", "min_count=1")),
]


def fit_demo(work, *changes):
    sets = [part for change in (*QUICK, *changes) for part in ("--set", f"speaker.{change}")]
    return "fit", "demo", "speaker", "--work", work, *sets


def curves(checkpoint):
    lines = map(json.loads, checkpoint.with_name("metrics.jsonl").read_text().splitlines())
    return [{k: v for k, v in line.items() if k != "seconds_per_iteration"} for line in lines]


@pytest.mark.parametrize("optimizer", ["adam", "muon"])
@pytest.mark.parametrize("stop", ["crash", "interrupt"])
def test_resume_continues_exactly(cli, demo_work, monkeypatch, stop, optimizer):
    command = fit_demo(demo_work, f"optimizer={optimizer}")
    elsewhere = shutil.copytree(demo_work, demo_work.with_name("elsewhere"))
    whole = Path(cli(*command, "--work", elsewhere).out.strip())
    step, steps = Trainer.step, []

    def failing(trainer):
        steps.append(trainer.iteration)
        if len(steps) == 7 and stop == "crash":
            raise OSError("No space left on device")
        if len(steps) == 6 and stop == "interrupt":
            signal.raise_signal(signal.SIGINT)
        return step(trainer)

    monkeypatch.setattr(Trainer, "step", failing)
    cli(*command).refused()
    resumed = Path(cli(*command).out.strip())
    assert steps == ([*range(7), *range(4, 12)] if stop == "crash" else list(range(12)))
    for name in ("best.pt", "last.pt"):
        ours, theirs = (
            load_checkpoint(path.with_name(name))[1]["model"] for path in (resumed, whole)
        )
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert curves(resumed) == curves(whole)
    assert list(resumed.parent.glob("tensorboard/events.*"))


def test_best_checkpoint_is_chosen_on_val_seen(cli, demo_work, monkeypatch):
    scores = iter([0.1, 0.3, 0.2])
    monkeypatch.setattr(
        "wayword.training.speaker.task.SpeakerTask.validate", lambda *_: {"cider": next(scores)}
    )
    assert load_checkpoint(Path(cli(*fit_demo(demo_work)).out.strip()))[1]["iteration"] == 8
    cli(*fit_demo(demo_work, "select_split=val_unseen")).refused("must not be held out")


def test_finished_run_is_reused_and_new_settings_get_a_new_folder(cli, demo_work):
    first = cli(*fit_demo(demo_work))
    again = cli(*fit_demo(demo_work, "device=cpu"))
    assert (again.out, again.err) == (first.out, "")
    assert cli(*fit_demo(demo_work, "seed=1")).out != first.out
    assert Path(first.out.strip()).exists()


@pytest.mark.slow
def test_printed_path_goes_into_the_next_commands(cli, demo_build, demo_work):
    script = Path(__file__).parents[2] / "training/fit.py"
    arguments = map(str, fit_demo(demo_work)[1:])
    done = subprocess.run(
        [sys.executable, script, *arguments], capture_output=True, text=True, check=True
    )
    predictions = cli("generate", done.stdout.strip(), "--split", "val_seen").out.strip()
    dataset = demo_build[1] / "Demo_val_seen.json"
    scored = cli("score", predictions, "--dataset", dataset, "--metrics", "cider", "--json").json
    best = max(line["cider"] for line in curves(Path(done.stdout.strip())) if "cider" in line)
    assert scored["metrics"]["cider"] == pytest.approx(best, abs=0.02)


@pytest.mark.slow
def test_training_imports_no_pipeline_or_scoring_engine(demo_work):
    heavy = "{'apache_beam', 'duckdb', 'gensim', 'jpype', 'stanza'}"
    code = f"import atexit, sys; atexit.register(lambda: print({heavy} & sys.modules.keys()))\n"
    code += "from wayword.workflows.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, fit_demo(demo_work))],
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.splitlines()[-1] == "set()"


@pytest.fixture
def line_speaker(cli, line):
    cli(*line.command("build", *PLAIN))
    return cli(*line.command("fit", *PLAIN), "speaker").json["checkpoint"]


def test_other_feature_width_is_refused(cli, line, line_speaker):
    line.write_views(width=6)
    cli(*line.command("build", *PLAIN))
    sets = [f"--set={change}" for change in PLAIN if not change.startswith("evaluate.")]
    cli("generate", line_speaker, "--recipe", line.recipe, "--split", "train", *sets).refused(
        "4 wide", "6 wide"
    )
    cli(*line.command("fit", *PLAIN, f"speaker.init={line_speaker}"), "speaker").refused(
        "4 wide", "6 wide"
    )


def test_other_vocabulary_or_shape_is_refused(cli, line, line_speaker):
    start = f"speaker.init={line_speaker}"
    assert cli(*line.command("fit", *PLAIN, start), "speaker").status == 0
    cli(*line.command("fit", *PLAIN, start, "speaker.hidden_size=10"), "speaker").refused(
        "hidden_size 8 and 10"
    )
    line.write_split(episode(1, "AB", "Climb."))
    cli(*line.command("build", *PLAIN))
    cli(*line.command("fit", *PLAIN, start), "speaker").refused("12 words", "one of 6", "climb")


def test_training_in_unseen_scans_is_refused(cli, line):
    line.write_split(episode(2, "BC"), split="val_unseen")
    sets = *PLAIN, "episodes.val_unseen=Toy_val_unseen.json"
    cli(*line.command("build", *sets))
    cli(*line.command("fit", *sets), "speaker").refused("leak val_unseen", "paths 1")


def test_unexamined_action_view_is_refused(cli, line):
    row = '{"scan": "s", "viewpoint": "%s", "view": %d, "label": "sofa", "score": 1}'
    write_lines(
        line.folder / "d.jsonl", [row % (name, 3 if name == "C" else 15) for name in "ABCD"]
    )
    write_lines(line.folder / "c.csv", ['a\t/r/IsA\t/c/en/sofa\t/c/en/seat\t{"weight": 1}'])
    write_lines(line.folder / "g.txt", ["sofa 1 2"])
    sets = [
        *PLAIN,
        "speaker.knowledge=conv",
        "detections.file=d.jsonl",
        "detections.examined=listed",
    ]
    sets += ["knowledge.conceptnet=c.csv", "knowledge.glove=g.txt"]
    cli(*line.command("build", *sets))
    cli(*line.command("fit", *sets), "speaker").refused("view 15 of s/C", "no detector examined")


def test_bad_checkpoints(cli, tmp_path, line_speaker):
    torch.save({"card": Trap()}, tmp_path / "trap.pt")
    cli("generate", "trap.pt").refused("not a whole Wayword checkpoint")
    assert not (tmp_path / "ran").exists()
    (tmp_path / "cut.pt").write_bytes(Path(line_speaker).read_bytes()[:5000])
    cli("generate", "cut.pt").refused("not a whole Wayword checkpoint")
    torch.save(torch.load(line_speaker) | {"format": 2}, tmp_path / "new.pt")
    cli("generate", "new.pt").refused("format version 2")


def test_missing_gpu_or_store_is_an_error(cli, demo_work):
    cli(*fit_demo(demo_work, "device=cuda:99")).refused("cuda:99 was asked for")
    cli(*fit_demo("nowhere")).refused("wayword build")


def test_diverging_run_saves_no_checkpoint(cli, demo_work):
    cli(*fit_demo(demo_work, "learning_rate=1e38")).refused("Lower the learning rate")
    assert not list(demo_work.rglob("*.pt"))
