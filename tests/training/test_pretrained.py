"""Pretrained models as layers, with MiniLM's real weights."""

import copy
import sys
from pathlib import Path

import pytest
import torch
from five_models import RECIPE
from torch import nn

import wayword
from wayword import Frozen, TextEncoder, TextEncoderSettings, WaywordError
from wayword.features.support.devices import choose_hardware
from wayword.features.text import tokenize
from wayword.training.engine.trainer import Trainer
from wayword.training.policy.map.settings import MapSettings
from wayword.training.policy.task import PolicyTask

MINILM = TextEncoderSettings().model


def test_frozen_weights_stay_out_of_a_checkpoint_and_must_be_the_same():
    pretrained = nn.Sequential(nn.Linear(3, 3), nn.Dropout(0.5))

    def model(inner):
        return nn.Sequential(Frozen(copy.deepcopy(inner)), nn.Linear(3, 1)).train()

    trained, loaded, inputs = model(pretrained), model(pretrained), torch.randn(9, 3)
    assert list(trained.state_dict()) == ["0.digest", "1.weight", "1.bias"]
    loaded.load_state_dict(trained.state_dict())
    assert loaded(inputs).equal(trained(inputs))
    with pytest.raises(WaywordError, match="frozen weights of 0 are not those"):
        model(nn.Sequential(nn.Linear(3, 3))).load_state_dict(trained.state_dict())


@pytest.mark.slow
@torch.no_grad()
def test_a_word_is_the_mean_of_its_pieces_whatever_its_batch():
    from transformers import AutoModel, AutoTokenizer

    encoder = TextEncoder(TextEncoderSettings(layers=2), 8)
    texts = [tokenize("Don't pass the harpsichord... stop!"), ["go"], [], ["left", "door"] * 300]
    ours = encoder.states(texts, 604)
    tokenizer, plain = AutoTokenizer.from_pretrained(MINILM), AutoModel.from_pretrained(MINILM)
    for words, states in zip(texts[:2], ours, strict=False):
        given = tokenizer(words, is_split_into_words=True, return_tensors="pt")
        pieces = plain(**given, output_hidden_states=True).hidden_states[2][0]
        of = torch.tensor([-1, *given.word_ids()[1:-1], len(words)])
        means = torch.stack([pieces[of == n].mean(dim=0) for n in range(-1, len(words) + 1)])
        torch.testing.assert_close(states[: len(means)], means, atol=1e-4, rtol=1e-4)
    assert ours.any(dim=2).sum(dim=1).tolist() == [len(words) + 2 for words in texts]
    assert encoder.knows_word("elephant") and not encoder.knows_word("escaleras")


@pytest.mark.slow
@pytest.mark.parametrize("tune", [False, True])
def test_the_encoder_learns_only_when_asked_and_reads_a_mirrored_text(generated, tune):
    given = {"hidden_size": 16, "batch_size": 8, "mirror": True, "optimizer": "muon"}
    settings = MapSettings(text_encoder={"layers": 1, "tune": tune}, **given)
    task = PolicyTask(generated, settings, [], choose_hardware("cpu", "fp32"))
    (batch,) = task.batch(0)
    for text, tokens in zip(batch.texts, batch.tokens.tolist(), strict=True):
        assert task.vocabulary.encode(tokenize(text)) == tokens[1 : tokens.index(2)]
    weights = dict(task.model.text_encoder.named_parameters())
    before = {name: weight.clone() for name, weight in weights.items()}
    Trainer(task, settings, task.hardware).step()
    moved = {name: (weights[name] - old).abs().max().item() for name, old in before.items()}
    assert moved.pop("project.weight") > 0 and not task.replayable
    assert max(moved.values()) == pytest.approx(5e-5 * tune, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"layers": 7}, "has 6 layers"),
        ({"width": 384}, "read from the model"),
        ({"learning_rate": 1}, "needs tune"),
    ],
)
def test_an_encoder_that_cannot_be_had_is_refused(given, message):
    with pytest.raises((WaywordError, ValueError), match=message):
        TextEncoder(TextEncoderSettings(**given), 8)


@pytest.mark.slow
def test_the_example_reads_instructions_and_captions_as_text(cli, five, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(Path(__file__).parents[2] / "examples"), *sys.path])
    own = "{class='minilm_policy:MiniLMPolicy', iterations=1, batch_size=2, min_count=1}"
    done = cli("fit", RECIPE, "minilm", f"--set=models.minilm={own}")
    assert done.status == 0, done.err
    follower, store = wayword.load(done.out.strip()), wayword.open_store("work")
    assert "captions" in follower.record.tables
    assert not any(name.startswith("captions.module") for name in follower.model.state_dict())
    route = store.episodes("val_seen")[0]
    walked = follower.follow(store, route.scan, route.path[0], 0, "Seek yonder elephant")
    assert walked[0] == route.path[0]
