"""One result never passes for another: not a model, a prediction or a score."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sample import command
from toy import episode, write_json

from wayword import WaywordError
from wayword.features.support.settings import Settings, Was
from wayword.scoring import Scorer, compare, publish
from wayword.scoring.storage.tables import list_scorings
from wayword.training.engine.checkpoints import load_checkpoint, save_checkpoint
from wayword.training.engine.keys import LABELS, overrides, stored_settings
from wayword.training.engine.runs import Run
from wayword.training.policy.discriminative.settings import DiscriminativeSettings
from wayword.training.registry import MODELS
from wayword.training.speaker.kefa.settings import KefaSettings
from wayword.training.speaker.settings import DecodingSettings
from wayword.workflows.recipe_files import load_recipe
from wayword.workflows.run.trials import plan_recipe

RELEASED = json.loads((Path(__file__).parents[1] / "baselines.json").read_text())
RUN = command("run", Path("data"), Path("work"))
SAID = {1: "turn left and walk on", 2: "stop by the sofa"}


@pytest.fixture
def work(sample_run, tmp_path):
    return shutil.copytree(sample_run, tmp_path, dirs_exist_ok=True) / "work"


def built(cli, *sets):
    steps = cli(*RUN, *(f"--set={change}" for change in sets), "--json").json["steps"]
    return [f"{step['stage']} {step['name']}" for step in steps if step["built"]]


def labels(cli, where="true"):
    query = f"SELECT DISTINCT run FROM leaderboard WHERE {where} ORDER BY run"
    return [row["run"] for row in cli("sql", query, "--json").json]


def best(work, name):
    return next(work.glob(f"runs/{name}/*/best.pt"))


def test_another_name_shares_the_model(cli, work):
    assert built(cli, "speaker.name=other") == ["score other val_seen"]
    assert labels(cli, "metric = 'cider'") == ["other", "speaker"]


def test_another_decoding_under_one_name_leaves_both_standing(cli, work):
    sampled = "decoding.beams=0", "decoding.samples=1", "decoding.temperature=5"
    query = "SELECT text FROM texts WHERE run = 'speaker' ORDER BY item"
    greedy = cli("sql", query, "--json").json
    built(cli, *sampled)
    _, earlier = labels(cli, "metric = 'cider'")
    assert cli("sql", query.replace("speaker", earlier), "--json").json == greedy
    assert cli("sql", query, "--json").json != greedy
    assert cli("compare", earlier, "speaker", "--json").json
    # Going back computes nothing, and gives the name back.
    assert not built(cli) and cli("sql", query, "--json").json == greedy
    assert cli("compare", earlier, "speaker", "--json").json[0]["difference"] == 0
    assert built(cli, *sampled, "evaluate.greedy=true") == ["score speaker-greedy val_seen"]


def test_whatever_read_a_checkpoint_follows_its_content(cli, work):
    judged = "decoding.beams=2", "decoding.follow=1", "decoding.follower=generative"
    built(cli, *judged)
    card, state = load_checkpoint(file := best(work, "generative"))
    state["model"]["mix.weight"] += 0.01
    save_checkpoint(file, card, state)
    again = set(built(cli, *judged))
    assert {"choose beta", "predict combined val_seen", "predict speaker val_seen"} <= again
    assert not any("discriminative" in step or "fit" in step for step in again)


def test_two_kinds_of_policy_with_equal_settings_are_two_runs(generated, tmp_path):
    kinds = "discriminative", "generative"
    runs = [Run(tmp_path, MODELS.get(kind)(name="x"), generated, print) for kind in kinds]
    assert runs[0].folder != runs[1].folder


def test_a_changed_default_trains_again_and_the_old_run_still_opens(cli, work):
    old, field = best(work, "discriminative"), DiscriminativeSettings.model_fields["eta"]
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(field, "metadata", [*field.metadata, Was(field.default)])
            patch.setattr(field, "default", 0.25)
            DiscriminativeSettings.model_rebuild(force=True)
            assert "fit discriminative" in built(cli)
            assert cli("navigate", old, "--split", "val_seen").status == 0
    finally:
        DiscriminativeSettings.model_rebuild(force=True)


def test_precision_is_a_setting_like_another(cli, work):
    assert "fit discriminative" in built(cli, "discriminative.precision=bf16")


def classes_of_settings(base=Settings):
    for kind in base.__subclasses__():
        if kind.__module__.startswith("wayword."):
            yield kind
            yield from classes_of_settings(kind)


def without_new_keys(now, released):
    if not (isinstance(now, dict) and isinstance(released, dict) and released):
        return now
    return {key: without_new_keys(now[key], released[key]) for key in released}


@pytest.mark.parametrize("name", RELEASED)
def test_released_frozen_defaults_never_change(name):
    """If this fails after you changed a default, mark the setting with Was(the old value)."""
    list(MODELS)  # imports each model's settings
    kind = next(kind for kind in classes_of_settings() if kind.__name__ == name)
    kept = {key: value for key, value in RELEASED[name].items() if key in kind.model_fields}
    assert kept and without_new_keys(kind.frozen_defaults(), kept) == kept


@pytest.mark.parametrize("name", MODELS.ours)
def test_every_setting_of_a_model_counts(name):
    kind = MODELS.get(name)
    base = kind.model_construct(**kind.frozen_defaults() | {"augmented": ()})
    assert overrides(base).keys().isdisjoint(kind.model_fields)
    for key, value in kind.frozen_defaults().items():
        if key not in LABELS and isinstance(value, str | int | float):
            changed = "other" if isinstance(value, str) else type(value)(not value)
            assert key in overrides(base.model_copy(update={key: changed}))


def test_a_changed_default_of_the_store_gives_another_snapshot():
    keys = [
        load_recipe("r2r", [f"subinstructions={t}"]).store_key for t in ("{}", "{parser='stanza'}")
    ]
    assert keys[0] == load_recipe("r2r").store_key != keys[1]


def test_a_checkpoint_from_before_a_setting_existed_keeps_its_meaning():
    old = {"select_split": "test_standard", "cuda_graphs": True, "dropconnect": 0.5}
    opened = stored_settings(KefaSettings, old)
    assert not opened.grounding and KefaSettings().grounding


def test_ablation_rows_keep_the_recipes_keys_and_not_its_preset():
    sets = "speaker.preset=release", "speaker.name=slow", "speaker.attention_weight=0.3"
    rows = [trial.recipe.speaker for trial in plan_recipe(load_recipe("r2r-ablation", sets))]
    assert {(r.dropconnect, r.max_entities, r.attention_weight) for r in rows} == {(0, None, 0.3)}
    assert rows[1].name == "slow-row2-seed0" and rows[1].knowledge == "none"


@pytest.mark.slow
def test_a_raised_version_makes_again_all_that_follows_from_it(cli, work, monkeypatch):
    monkeypatch.setattr(DecodingSettings, "version", DecodingSettings.version + 1)
    assert "predict speaker val_seen" in (again := built(cli)) and "fit speaker" not in again
    monkeypatch.setattr(DiscriminativeSettings, "navigation_version", 2)
    predicted = {step.split()[1] for step in built(cli) if step.startswith("predict")}
    assert predicted == {"discriminative", "combined", "combined-backtracking"}
    monkeypatch.setattr(DiscriminativeSettings, "version", 2)
    steps = cli(*RUN, "--json").json["steps"]
    fitted = [(s["name"], s["why"]) for s in steps if s["stage"] == "fit" and s["built"]]
    assert fitted == [("discriminative", "version changed")]
    assert not built(cli)


def test_beta_weighs_the_second_policy_that_is_named(cli, work):
    sets = "--set=combined.policies=generative,discriminative", "--set=combined.betas=1"
    scores = cli(*RUN, *sets, "--json").json["scores"]
    routes = {score["run"]: Path(score["predictions"]).read_text() for score in scores}
    assert routes["combined"] == routes["discriminative"] != routes["generative"]


def test_fit_refuses_a_store_whose_sources_have_changed(cli, work):
    built(cli)
    fit = "fit", RUN[1], "speaker", *RUN[2:]
    (train := Path("data/Toy_train.json")).write_text(json.dumps(json.loads(train.read_text())[:1]))
    cli(*fit).refused("Toy_train.json changed", "wayword build")
    train.unlink()
    assert cli(*fit).status == 0


@pytest.mark.slow
def test_seeds_share_a_system_and_other_settings_do_not(cli, work):
    def systems(*sets):
        built(cli, *sets)
        return {s.run: s.origin["system"] for s in list_scorings(work / "scores")}

    first = systems()
    assert systems("speaker.seed=1", "discriminative.seed=1") == first
    changed = systems("speaker.learning_rate=0.01")
    # The speaker labels routes for the discriminative policy alone.
    assert [run for run in first if changed[run] == first[run]] == ["generative"]


def test_what_would_fail_after_training_is_refused_before(cli, work, no_java):
    new = *RUN, "--set=speaker.seed=1"
    assert cli(*RUN).status == 0
    cli(*new, "--set=evaluate.metrics=null").refused("Java", "evaluate.metrics")
    spice = "beams=2", "references=2", "spice=1"
    cli(*new, *(f"--set=decoding.{key}" for key in spice)).refused("Java")
    cli(*new, "--set=generative.seed=1", "--set=generative.device=cuda:99").refused("cuda")
    assert len(list(work.glob("runs/speaker/*/settings.json"))) == 1
    # Nor does a trained model's run pass without the metric.
    cli(*RUN, "--set=evaluate.metrics=cider,meteor").refused("has no meteor", "Java")


@pytest.mark.parametrize("pattern", ["speaker/*/predictions/*/*.json", "**/*.trace.parquet"])
def test_damaged_predictions_are_found_and_made_again(cli, work, pattern):
    whole = (file := next(work.glob(f"runs/{pattern}"))).read_bytes()
    file.write_bytes(whole[:-20])
    assert file.name in cli("verify").refused("1 damaged").out
    assert built(cli)[0].startswith("predict") and file.read_bytes() == whole
    assert cli("verify").status == 0


def test_a_damaged_checkpoint_is_reported(cli, work):
    (file := best(work, "speaker")).write_bytes(file.read_bytes()[:-200])
    for arguments in (RUN, ["fit", RUN[1], "speaker", *RUN[2:]]):
        assert cli(*arguments).refused(file.relative_to(work), "delete its folder").status == 4


def test_versions_are_recorded(cli, work):
    versions = load_checkpoint(file := best(work, "speaker"))[1]["versions"]
    assert versions.keys() == {"wayword", "torch", "python"}
    assert json.loads(file.with_name("done.json").read_text())["versions"] == versions
    for view in ("runs", "scorings"):
        assert cli("sql", f"SELECT versions FROM {view}", "--json").json[0]["versions"] == versions
    assert f"wayword {versions['wayword']}" in cli("--version").out


def test_followers_sign_their_scores(cli, work):
    said = next(work.glob("runs/speaker/*/predictions/*/*.json"))
    dataset = Path("data", load_recipe("data/line.toml").episodes["val_seen"])
    options = "--dataset", dataset, "--graphs", "data/connectivity", "--json"
    kinds = "generative", "discriminative"
    found = [
        cli("score", said, "--follower", best(work, kind), *options).json["signature"]
        for kind in kinds
    ]
    assert found[0] != found[1]


def two_paths(line, heading=0.0, **options):
    routes = [episode(p, "ABC", f"{t} now", heading=heading) for p, t in SAID.items()]
    return Scorer(line.write_split(*routes), **options)


@given(st.lists(st.tuples(st.sampled_from(["a", "b", "c"]), st.booleans()), min_size=1, max_size=5))
@pytest.mark.slow
def test_a_name_never_hides_a_result(cli, line, history):
    scorer = two_paths(line, metrics="bleu_1")
    shutil.rmtree("work", ignore_errors=True)
    for text, whole in history:
        publish(scorer({1: text} | ({2: "x"} if whole else {}), partial=True), "m", "work/scores")
    query = "SELECT run, min(text) AS text, count(*) = 2 AS whole FROM texts GROUP BY run"
    rows = {row["run"]: (row["text"], row["whole"]) for row in cli("sql", query, "--json").json}
    assert sorted(rows.values()) == sorted(set(history))
    assert rows["m"] == ([entry for entry in history if entry[1]] or history)[-1]


def test_the_signature_covers_the_turns(cli, line):
    options = {"graphs": line.graphs, "metrics": "bleu_1,turn_accuracy"}
    north, south = (two_paths(line, heading, **options)(SAID) for heading in (0, 3.14))
    assert north.metrics["turn_accuracy"] != south.metrics["turn_accuracy"]
    with pytest.raises(WaywordError, match="turns:"):
        compare(north, south)
    blind = two_paths(line, metrics="bleu_1")(SAID)
    assert [difference.metric for difference in compare(north, blind)] == ["bleu_1"]
    for result in (blind, north, south):
        publish(result, "m", "work/scores")
    assert len(labels(cli)) == 2


def test_a_folder_without_scores_says_so(cli, line, tmp_path):
    write_json(tmp_path / "work/other.json", [])
    publish(two_paths(line, metrics="bleu_1")(SAID), "m", "work/scores")
    cli("sql", "FROM leaderboard", "--scores", "work").refused("no scores", "work/scores")


def test_no_command_writes_over_what_is_not_its_own(cli, work):
    built(cli)
    speaker, policy = best(work, "speaker"), best(work, "generative")
    dataset = Path("data", load_recipe("data/line.toml").episodes["val_seen"])
    Path("link.json").symlink_to(dataset)
    Path("thesis.json").write_text('["years of work"]')
    kept = [dataset, Path("link.json"), speaker, policy, speaker.with_name("settings.json")]
    kept += [next(work.glob(p)) for p in ("store/snapshots/*", "scores/*.parquet", "**/*.scored")]
    before = [path.read_bytes() for path in kept]
    split = "--split", "val_seen"
    for start in (
        ["generate", speaker.parent, *split, "--out"],
        ["navigate", policy, *split, "--out"],
        ["navigate", policy, *split, "--trace"],
    ):
        for path in kept:
            cli(*start, path, "--replace").refused(path)
        cli(*start, "thesis.json").refused("--replace")
        # Its own output it writes again unasked.
        assert [cli(*start, f"own{start[0]}{start[-1]}").status for _ in range(2)] == [0, 0]
    cli("export-db", kept[-2], "--replace").refused("belongs to")
    assert [path.read_bytes() for path in kept] == before

    described = cli("generate", speaker, "--routes", dataset, "--out", "d.json").out.strip()
    ids = [
        [item["path_id"] for item in json.loads(Path(f).read_text())] for f in (dataset, described)
    ]
    assert ids[0] == ids[1]


def test_report_of_chosen_runs(cli, work):
    assert (
        cli("report", "--run", "combined*", "--run", "generative", "--json").json["scorings"] == 3
    )
    cli("report", "--run", "nosuch*").refused("matches none", "combined")
