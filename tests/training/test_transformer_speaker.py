from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from toy import DEVICES, episode

from wayword.features.support.devices import choose_hardware, to_device
from wayword.features.text import EOS
from wayword.training.engine.trainer import Trainer
from wayword.training.layers.attention import _short_attention
from wayword.training.speaker.decoding.search import beam_search, decode, until_eos
from wayword.training.speaker.interface import Speaker, selected
from wayword.training.speaker.task import ScstTask, SpeakerTask
from wayword.training.speaker.transformer.settings import TransformerSettings

SMALL = {"hidden_size": 16, "projection_size": 3, "knowledge_size": 6, "grounding_size": 8}


@pytest.fixture
def make_task(generated):
    def make(precision="fp32", device="cpu", **changes):
        settings = TransformerSettings(**SMALL | changes, alignment_start=0, batch_size=9)
        task = SpeakerTask(generated, settings, choose_hardware(device, precision))
        task.model.eval()
        return task

    return make


def read(task, chosen):
    routes = task.routes.batch(task.texts.route[np.array(chosen)])
    context = task.model.encode(routes, task.world.features, task.facts)
    return context, task.texts.batch(np.array(chosen))


@pytest.mark.parametrize("grounding", [False, True])
def test_cached_steps_equal_one_pass(make_task, grounding, monkeypatch):
    monkeypatch.setattr("wayword.training.layers.attention._ROOM", 3)
    task = make_task(grounding=grounding)
    context, texts = read(task, range(0, 40, 5))
    torch.testing.assert_close(
        Speaker.word_scores(task.model, context, texts.inputs),
        task.model.word_scores(context, texts.inputs),
    )


@pytest.mark.parametrize("key_heads", [1, 4])
def test_attention_on_a_cpu_equals_torchs(key_heads):
    queries, bias = torch.randn(3, 4, 5, 8), torch.randn(3, 1, 5, 7)
    keys, values = torch.randn(2, 3, key_heads, 7, 8)
    torch.testing.assert_close(
        _short_attention(queries, keys, values, bias),
        F.scaled_dot_product_attention(queries, keys, values, bias, enable_gqa=True),
    )


def test_a_text_scores_the_same_alone_and_in_a_padded_batch(make_task):
    task = make_task()

    def total(chosen):
        context, texts = read(task, chosen)
        return task.model.losses(context, texts, False)["cross_entropy"].total

    short, long = task.texts.length.argmin(), task.texts.length.argmax()
    assert task.routes.length[task.texts.route[short]] < task.routes.length[task.texts.route[long]]
    torch.testing.assert_close(total([short, long]), total([short]) + total([long]))


def test_beams_keep_their_own_caches_and_may_outgrow_the_training_texts(make_task, monkeypatch):
    task = make_task(max_length=6)
    model, (context, _) = task.model, read(task, [0, 7, 20])
    assert beam_search(model, context, 9, 1, 1)[:, 0].equal(decode(model, context, 9))
    cached = beam_search(model, context, 9, 4, 1)

    def from_the_start(context, state, word):
        words = torch.cat([*state, word[:, None]], dim=1)
        return model.word_scores(context, words)[:, -1], (words,)

    monkeypatch.setattr(model, "begin", lambda context: (context, ()))
    monkeypatch.setattr(model, "step", from_the_start)
    monkeypatch.setattr(model, "select", selected)
    assert cached.shape[2] == 9 and beam_search(model, context, 9, 4, 1).equal(cached)


def test_texts_that_end_early_leave_the_others_their_caches(make_task):
    task = make_task()
    model, (context, _) = task.model, read(task, [0, 7, 20] * 50)
    model.decoder.output.bias.data[EOS] += 4
    draws = torch.rand(150, 30, generator=torch.Generator().manual_seed(0))
    texts = until_eos(decode(model, context, 30, draws), EOS)
    assert texts == until_eos(decode(model, context, 30, draws, stop_early=False), EOS)
    assert min(map(len, texts)) + 10 < max(map(len, texts))


def test_a_viewpoint_read_once_gives_each_route_the_same_context(make_task):
    task = make_task(dropout=0, feature_dropout=0)
    shared, _ = read(task, range(30))
    task.model.train()
    torch.testing.assert_close(shared, read(task, range(30))[0])


def test_a_mirrored_route_equals_a_mirrored_scan_with_its_words_swapped(make_task, monkeypatch):
    task = make_task(mirror=True, dropout=0, word_dropout=0, feature_dropout=0)
    (routes, texts, _), words = task.batch(0), task.card.vocabulary
    swap = torch.arange(len(words))
    sides = [words.index("left"), words.index("right")]
    swap[sides] = swap[sides[::-1]]
    views = torch.arange(36) // 12 * 12 + -torch.arange(36) % 12
    angles = routes.action_angles * torch.tensor([-1, 1, 1, 1])
    expected = task.model(
        replace(routes, action_view=views[routes.action_view], action_angles=angles),
        replace(texts, inputs=swap[texts.inputs], targets=swap[texts.targets]),
        task.world.features[:, views],
        task.facts,
    )["loss"].value()
    assert abs(task.losses(routes, texts, False)["loss"].value() - expected) > 1e-4
    monkeypatch.setattr(torch, "rand", torch.zeros)
    task.model.train()
    torch.testing.assert_close(task.losses(routes, texts, False)["loss"].value(), expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_training_reaches_every_weight_with_kefas_knowledge_and_losses(
    make_task, precision, device
):
    task = make_task(precision, device, contrastive_loss=True, mirror=True)
    hardware = choose_hardware(device, precision)
    losses = Trainer(task, task.settings, hardware).step()
    assert losses.keys() == {"loss", "cross_entropy", "grounding", "coverage", "contrastive"}
    assert task.model.encoder.knowledge is not None
    for name, parameter in task.model.named_parameters():
        if not name.endswith("unknown"):  # every word of the demo has a vector
            assert parameter.grad.isfinite().all() and parameter.grad.any(), name
    routes = to_device(task.batch(0)[0], hardware.device)
    memory, mask = task.model.eval().encode(routes, task.world.features, task.facts)
    with hardware.autocast():
        assert len(decode(task.model, (memory.to(hardware.dtype), mask), 4)) == 9


def test_an_invented_turn_lowers_the_reward(cli, line):
    line.write_split(episode(1, "ABC", "Turn right, and do not turn left."))
    cli(*line.command("build"))

    def rewards(turns):
        plain = {"knowledge": "none", "attention_loss": False, "select_split": "train"}
        settings = TransformerSettings(**SMALL, **plain, min_count=1, reward={"turns": turns})
        task = ScstTask(line.snapshot(), settings, choose_hardware("cpu"))
        texts = [task.vocabulary.encode(["turn", side]) for side in ("right", "left")]
        return task.rewards([texts], [0])[0]

    np.testing.assert_allclose(rewards(0) - rewards(0.5), [0, 0.5])
