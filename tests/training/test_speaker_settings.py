"""Settings that follow from the data, and the identity of the runs that they give."""

import pytest
from toy import episode

from wayword import WaywordError
from wayword.features.support.devices import choose_hardware
from wayword.training.engine.keys import overrides, stored_settings
from wayword.training.speaker.fit import fitted
from wayword.training.speaker.kefa.settings import KefaSettings
from wayword.training.speaker.settings import KnowledgeSettings, SpeakerSettings
from wayword.training.speaker.task import SpeakerTask

TINY = {"preset": "row2", "hidden_size": 8, "select_split": "train", "min_count": 1}


@pytest.fixture
def with_words(cli, line):
    """Give a store whose four instructions have 3 words each, but for one of ``count``."""

    def build(count):
        line.write_split(episode(1, "ABC", "go " * count, *["go to it"] * 3))
        cli(*line.command("build"))
        return line.snapshot()

    return build


@pytest.mark.parametrize(
    ("words", "given", "changed"),
    [
        (78, {}, {}),
        (79, {}, {"max_length": 81}),
        (130, {}, {"max_length": 132, "max_generated": 130}),
        (130, {"max_length": 80}, {}),
        (130, {"max_length": 127}, {"max_length": 127, "max_generated": 125}),
        (100, {"max_length": 200}, {"max_length": 200}),
        (130, {"max_generated": 9}, {"max_length": 132, "max_generated": 9}),
    ],
)
def test_lengths_fit_the_data_and_rename_only_a_run_that_they_change(
    with_words, words, given, changed
):
    before = overrides(KefaSettings(**TINY, max_length=80, max_generated=120))
    settings = fitted(KefaSettings(**TINY, **given), snapshot := with_words(words))
    assert overrides(settings) == before | changed
    assert fitted(settings, snapshot) == settings


def test_no_text_is_cut_by_default_and_a_users_limit_is_reported(with_words, caplog):
    snapshot, hardware = with_words(130), choose_hardware("cpu")
    task = SpeakerTask(snapshot, KefaSettings(**TINY), hardware)
    assert task.texts.length.max() == 131 and "cuts" not in caplog.text
    SpeakerTask(snapshot, KefaSettings(**TINY, max_length=50, max_generated=2), hardware)
    assert "max_length = 50 cuts 1 of 4 texts (25%). The longest needs 132." in caplog.text
    assert "max_generated = 2 cuts 4 of 4 texts (100%)" in caplog.text


def test_image_features_are_standardised_but_captions_and_the_papers_rows_are_not(
    with_words, monkeypatch
):
    snapshot = with_words(3)
    assert fitted(KefaSettings(), snapshot).standardise is True
    assert fitted(KefaSettings(preset="kefa"), snapshot).standardise is False
    monkeypatch.setattr(type(snapshot), "views_from_captions", True)
    assert fitted(KefaSettings(), snapshot).standardise is False
    assert fitted(KefaSettings(standardise=True), snapshot).standardise is True


@pytest.mark.parametrize("metric", ["ROUGE-L", "turn_accuracy"])
def test_any_metric_of_instructions_may_choose_the_checkpoint(with_words, metric):
    settings = KefaSettings(**TINY, select_metric=metric, max_generated=3)
    task = SpeakerTask(with_words(3), settings, choose_hardware("cpu"))
    assert task.validate(task.model.eval()).keys() == {
        "bleu_4",
        "cider",
        task.settings.select_metric,
    }


@pytest.mark.parametrize("metric", ["spl", "cider,bleu_4", "taste"])
def test_any_other_is_refused_before_training(with_words, metric):
    with pytest.raises(WaywordError, match="rouge_l"):
        fitted(KefaSettings(select_metric=metric), with_words(3))


def test_the_keys_of_knowledge_belong_to_speakers_that_read_it_but_old_records_open():
    recorded = {"facts": 2, "min_score": 0.5, "max_entities": None, "seed": 4}
    with pytest.raises(ValueError, match="facts"):
        SpeakerSettings(**recorded)
    assert stored_settings(SpeakerSettings, recorded).overrides() == {"seed": 4}
    assert stored_settings(KnowledgeSettings, recorded).overrides() == {"facts": 2, "seed": 4}
