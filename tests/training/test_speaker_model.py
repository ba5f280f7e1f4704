from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from meta_device import MAX_SHAPES
from plain_speaker import PlainSpeaker, plain_warp
from toy import DEVICES, episode

from wayword import WaywordError
from wayword.features.episodes import parse_episode
from wayword.features.store.tables import load_split
from wayword.features.support.devices import choose_hardware
from wayword.features.text import EOS, PAD, UNK, Vocabulary
from wayword.scoring.scorer import Scorer
from wayword.training.data.world import load_world
from wayword.training.engine.losses import values
from wayword.training.engine.shapes import forcing_fixed_shapes
from wayword.training.engine.task import LengthBatches
from wayword.training.engine.trainer import Trainer, shapes_of
from wayword.training.layers import basic, panorama
from wayword.training.layers.basic import Dropout, dropout_masks
from wayword.training.speaker.alignment import (
    align_words,
    coverage_loss,
    panorama_means,
    step_prior,
    warp,
    word_costs,
)
from wayword.training.speaker.decoding.describer import Describer
from wayword.training.speaker.decoding.search import decode
from wayword.training.speaker.interface import Speaker
from wayword.training.speaker.kefa.settings import PRESETS, KefaSettings
from wayword.training.speaker.routes import walk_routes
from wayword.training.speaker.settings import SpeakerSettings
from wayword.training.speaker.task import SpeakerTask
from wayword.training.speaker.texts import Codec, encode_texts

SMALL = {
    "hidden_size": 16,
    "embedding_size": 8,
    "angle_size": 8,
    "knowledge_size": 6,
    "batch_size": 9,
}


def make_task(generated, precision="fp32", device="cpu", **changes):
    settings = KefaSettings(**SMALL, alignment_start=0, **changes)
    hardware = choose_hardware(device, precision)
    return SpeakerTask(generated, settings, hardware), hardware


def batch(task, chosen):
    chosen = np.array(chosen)
    return task.routes.batch(task.texts.route[chosen]), task.texts.batch(chosen)


def losses_of(task, routes, texts):
    return values(task.losses(routes, texts, task.settings.aligns))


def test_fast_speaker_equals_the_plain_one(generated, monkeypatch):
    monkeypatch.setattr(panorama, "_BLOCK_VALUES", 10_000)
    task, _ = make_task(generated, preset="kefa", feature_scale=0.1)
    with torch.no_grad():
        for parameter in task.model.parameters():
            parameter.normal_(0, 0.4)
    plain = PlainSpeaker(task, packed=True).eval()
    task.model.eval()
    routes, texts = batch(task, range(0, 60, 5))
    assert not routes.mask.all() and routes.present.any()
    ours, theirs = losses_of(task, routes, texts), plain(routes, texts)
    torch.testing.assert_close(ours, theirs)
    (ours["loss"] + theirs["loss"]).backward()
    encoder = task.model.encoder
    pairs = [
        (encoder.query.weight.grad, plain.query.weight.grad),
        (encoder.to_views.weight.grad, plain.key.weight.grad.T),
        (encoder.action_lstm.recurrent.grad[1], plain.action_lstm.weight_hh_l0_reverse.grad.T),
        (encoder.knowledge.convolution.weight.grad, plain.convolution.weight.grad),
    ]
    for fast, slow in pairs:
        assert slow.abs().max() > 1e-5
        torch.testing.assert_close(fast, slow, rtol=1e-3, atol=1e-4 * slow.abs().max().item())


def test_grounding_equals_its_definition(generated):
    task, _ = make_task(generated)
    task.model.eval()
    routes, texts = batch(task, [0, 17, 40])
    features, grounding = task.world.features, task.model.encoder.grounding
    torch.testing.assert_close(panorama_means(features, routes.row), features[routes.row].mean(1))
    memory = task.model.encoder(routes, features, task.facts)
    logs = []
    for steps, real, targets in zip(memory, routes.mask, texts.targets.tolist(), strict=True):
        chances = grounding.output(steps[real, 16:]).softmax(dim=1)
        words, places = targets[: targets.index(EOS)], (torch.arange(len(chances)) + 0.5)
        for k, word in enumerate(words):
            bell = torch.exp(-8 * ((k + 0.5) / len(words) - places / len(places)) ** 2)
            logs.append((bell / bell.sum() @ chances[:, word]).log())
    torch.testing.assert_close(
        losses_of(task, routes, texts)["grounding"], -torch.stack(logs).mean()
    )


def test_grounded_alignment_follows_the_words_off_the_diagonal():
    # Two sub-instructions of two words each, on five steps. The second's words fit all but step 0.
    chunks, mask = torch.eye(2).repeat_interleave(2, dim=1)[None], torch.ones(1, 5, dtype=bool)
    prior = step_prior(torch.ones(1, 4, dtype=bool), mask)
    fits = torch.tensor([[0, -9, -9, -9, -9]] * 2 + [[-9, 0, 0, 0, 0]] * 2)
    runs = [
        align_words(word_costs(j, chunks), mask, chunks, 0)[0, -1] for j in (prior, prior + fits)
    ]
    assert runs[0].sum() <= 3 and runs[1].tolist() == [False, True, True, True, True]


def test_view_attention_with_dropout_equals_autograd(monkeypatch):
    monkeypatch.setattr(panorama, "_BLOCK_VALUES", 500)
    features, rows = torch.randn(4, 36, 6), torch.tensor([3, 0, 3, 1, 2])
    angles, gain, query = (
        torch.randn(5, 36, 4),
        torch.rand(5, 36),
        torch.randn(5, 10, requires_grad=True),
    )
    torch.manual_seed(1)
    fast = panorama.attend_views(features, rows, angles, query, gain, 1, 0.3)
    torch.manual_seed(1)
    table, chosen = dropout_masks(features, 5 * 36, 0.3)
    views = torch.cat([features[rows] * table[chosen].view(5, 36, 6), angles], dim=2)
    slow = (((views @ query[..., None]).softmax(dim=1) * gain[..., None]) * views).sum(dim=1)
    torch.testing.assert_close(fast, slow)
    direction = torch.randn(5, 10)
    torch.testing.assert_close(
        *(torch.autograd.grad(out, query, direction) for out in (fast, slow))
    )


def test_dropout_has_the_rate_and_scale_of_torch():
    torch.manual_seed(0)
    dropped = Dropout(0.3)(torch.ones(2000, 100))
    assert dropped.unique().tolist() == pytest.approx([0, 1 / 0.7])
    assert dropped.mean() == pytest.approx(1, abs=0.02)
    assert len(dropped.unique(dim=0)) > 1800


@pytest.mark.parametrize("preset", ["row3", "row4", "row5", "plain", "grounded"])
def test_example_scores_the_same_alone_and_in_a_padded_batch(generated, preset):
    task, _ = make_task(generated, preset=preset)
    task.model.eval()

    def log_probability(chosen):
        return (
            -losses_of(task, *batch(task, chosen))["cross_entropy"]
            * task.texts.length[chosen].sum()
        )

    short, long = task.texts.length.argmin(), task.texts.length.argmax()
    assert task.routes.length[task.texts.route[short]] < task.routes.length[task.texts.route[long]]
    torch.testing.assert_close(
        log_probability([short, long]), log_probability([short]) + log_probability([long])
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("preset", PRESETS)
def test_each_preset_trains_every_weight(generated, preset, precision, device):
    task, hardware = make_task(generated, precision, device, preset=preset)
    losses = Trainer(task, task.settings, hardware).step()
    chosen = PRESETS[preset]
    assert ("coverage" in losses, "contrastive" in losses) == (
        chosen["attention_loss"],
        chosen["contrastive_loss"],
    )
    assert (task.model.encoder.knowledge is None) == (chosen["knowledge"] == "none")
    for name, parameter in task.model.named_parameters():
        if preset == "release" and name == "decoder.lstm.weight_hh_l0":
            assert parameter.grad is None
        elif not name.endswith("unknown"):  # every word of the demo has a vector
            assert parameter.grad.isfinite().all() and parameter.grad.any(), name


@pytest.mark.parametrize("preset", ["row1", "row4", "kefa", "grounded"])
def test_fixed_shapes_change_no_loss_or_gradient(generated, preset):
    task, _ = make_task(generated, preset=preset)
    weights = list(task.model.eval().parameters())
    for iteration in range(3):
        exact = task.batch(iteration)
        with forcing_fixed_shapes():
            fixed = task.batch(iteration)
        assert fixed[0].mask.numel() == len(fixed[0].row) != len(exact[0].row)
        losses = [values(task.losses(*batch)) for batch in (fixed, exact)]
        torch.testing.assert_close(*losses)
        torch.testing.assert_close(*(torch.autograd.grad(own["loss"], weights) for own in losses))


def test_texts_of_any_lengths_give_few_fixed_shapes(generated):
    task, _ = make_task(generated)
    random = np.random.default_rng(0)
    episodes = [
        replace(e, instructions=tuple("go " * n for n in random.integers(1, 200, 1 + (i > 0))))
        for i, e in enumerate(task.training)
    ]
    task.texts = encode_texts(episodes, task.codec, 300, None)
    task.batches = LengthBatches(task.texts.length, 9, 0)
    with forcing_fixed_shapes():
        batches = [task.batch(iteration) for iteration in range(200)]
    shapes = set(map(shapes_of, batches))
    assert len({len(routes.mask) for routes, _, _ in batches}) == 2
    assert 4 < len(shapes) <= MAX_SHAPES // 2
    assert all((texts.targets == EOS).any(dim=1).all() for _, texts, _ in batches)


def test_cuda_graphs_are_refused_where_they_cannot_be_honoured():
    with pytest.raises(ValueError, match="RL fine-tuning"):
        KefaSettings(cuda_graphs=True, reward={})

    class Own(SpeakerSettings):
        network = Speaker

    with pytest.raises(ValueError, match="replayable"):
        Own(cuda_graphs=True)
    assert KefaSettings(cuda_graphs=True, preset="release").cuda_graphs


def test_standardised_features(generated):
    task, _ = make_task(generated, standardise=True)
    seen = task.world.features[np.unique(task.routes.row)].flatten(0, 1)
    assert seen.mean(dim=0).abs().max() < 1e-3 and seen.std(dim=0).max() == pytest.approx(
        1, abs=0.01
    )


def test_student_forcing_reads_its_own_words(generated):
    task, _ = make_task(generated, preset="row1")
    task.model.eval()
    routes, texts = batch(task, [0, 4])
    before = losses_of(task, routes, texts)["loss"]
    texts.inputs[:, 1:] = UNK
    assert losses_of(task, routes, texts)["loss"] == before


def test_greedy_equals_decoding_each_prefix_again(generated):
    task, _ = make_task(generated, preset="kefa")
    decoder = task.model.eval().decoder
    with torch.no_grad():
        for parameter in task.model.parameters():
            parameter.normal_(0, 0.7)
        decoder.output.bias[[UNK, EOS]] = torch.tensor([50.0, 3.5])
    routes, _ = batch(task, range(0, 90, 3))
    memory = task.model.encoder(routes, task.world.features, task.facts)
    words = torch.full((30, 1), task.vocabulary.bos)
    for _ in range(12):
        states = decoder.read(words, memory.dtype)[0]
        scores = decoder.logits(
            decoder.attention(states, memory, routes.mask, decoder.attention.key(memory))[0]
        )[:, -1]
        scores[:, [PAD, UNK, task.vocabulary.bos]] = -torch.inf
        words = torch.cat([words, scores.argmax(dim=1, keepdim=True)], dim=1)
    texts = [
        task.vocabulary.decode(row)
        for row in decode(task.model, (memory, routes.mask), 12).tolist()
    ]
    assert texts == [task.vocabulary.decode(row) for row in words[:, 1:].tolist()]
    assert len({len(text.split()) for text in texts}) > 1


@given(
    st.lists(st.tuples(st.integers(1, 6), st.integers(1, 7)), min_size=1, max_size=5),
    st.integers(0, 99),
)
def test_batched_warp_equals_the_plain_one(sizes, seed):
    # Small whole numbers make many ties.
    cost = torch.tensor(
        np.random.default_rng(seed).integers(0, 4, (len(sizes), 6, 7)), dtype=torch.float32
    )
    paths = warp(cost, *torch.tensor(sizes).T)
    for sample, path, (rows, columns) in zip(cost, paths, sizes, strict=True):
        expected = plain_warp(sample[:rows, :columns].numpy())
        assert (path[:rows, :columns].numpy() == expected).all() and path.sum() == expected.sum()


def test_coverage_is_finite_when_everything_is_aligned():
    loss = coverage_loss(torch.full((1, 2, 4), 0.25), torch.ones(1, 2, 4, dtype=torch.bool))
    assert loss.value().item() == pytest.approx(0, abs=1e-5)


def test_route_steps(cli, line):
    cli(*line.command("build"))
    world = load_world(line.snapshot(), "s", torch.device("cpu"), torch.float32)
    routes = walk_routes(
        world, [parse_episode(episode(1, "ABA"), ""), parse_episode(episode(2, "C"), "")], None
    )
    assert routes.column.tolist() == [0, 3, 9, 0]
    assert world.features[routes.row, routes.action_view, 0].tolist() == [15, 21, 21, 12]
    np.testing.assert_allclose(
        routes.action_angles, [[1, 0, 0, 1], [0, -1, 0, 1], [0] * 4, [0] * 4], atol=1e-6
    )
    with pytest.raises(WaywordError, match="no edge from A to D"):
        walk_routes(world, [parse_episode(episode(3, "AD"), "")], None)


def test_long_target_is_cut_and_ends_in_eos():
    vocabulary = Vocabulary.count(["a b c d"], 1)
    spans = {("1", 0): [(0, 1), (1, 3), (3, 4)]}
    texts = encode_texts(
        [parse_episode(episode(1, "A", "a b c d"), "")], Codec(vocabulary), 4, spans
    )
    assert texts.tokens.tolist() == [[vocabulary.bos, 3, 4, EOS]]
    assert texts.chunk.tolist() == [[0, 1, -1]]


@given(st.integers(1, 300), st.integers(1, 20))
def test_each_epoch_covers_every_example_once(count, size):
    batches = LengthBatches(np.arange(count) % 7, size, seed=3)
    per_epoch = -(-count // size)
    assert sorted(np.concatenate([batches[per_epoch + i] for i in range(per_epoch)])) == list(
        range(count)
    )


@pytest.mark.slow
def test_a_checkpoint_can_be_chosen_by_spice(demo_build, monkeypatch):
    settings = KefaSettings(**SMALL, select_metric="spice_d")
    task = SpeakerTask(demo_build[3], settings, choose_hardware("cpu"))
    routes = load_split(demo_build[3], "val_seen")
    texts = {route.path_id: route.instructions[0][:40] for route in routes}
    monkeypatch.setattr(Describer, "describe", lambda *_: list(texts.values()))
    dataset = demo_build[1] / "Demo_val_seen.json"
    with closing(task), Scorer(dataset, metrics="bleu_4,cider,spice_d") as scorer:
        assert task.validate(task.model) == pytest.approx(scorer(texts).metrics)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")
@pytest.mark.parametrize("bias", [False, True])
def test_a_large_product_without_gradients_equals_torchs(monkeypatch, bias):
    monkeypatch.setattr(basic, "_HAS_AVX512", True)
    layer, states = basic.Linear(96, 200, bias), torch.randn(40, 7, 130)[..., :96]
    with torch.no_grad():
        fast = layer(states)
    torch.testing.assert_close(fast, layer(states))
