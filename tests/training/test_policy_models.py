from dataclasses import replace

import numpy as np
import pytest
import torch
from plain_policy import PlainGenerativePolicy, record_actions
from toy import DEVICES

from wayword import WaywordError
from wayword.features.support.devices import choose_hardware
from wayword.features.text import EOS, PAD, UNK, Vocabulary
from wayword.training.data.texts import mirrored_words
from wayword.training.engine.shapes import forcing_fixed_shapes
from wayword.training.engine.trainer import Trainer
from wayword.training.policy import backtracking
from wayword.training.policy.generative import model as generative
from wayword.training.policy.generative.model import shared_lstm, word_gates
from wayword.training.policy.navigation import Member, Plan, navigate, token_entropy
from wayword.training.policy.observation import Perturbation
from wayword.training.policy.rollout import along_references
from wayword.training.policy.task import PolicyTask, PretrainingTask
from wayword.training.registry import MODELS

SMALL = {
    "hidden_size": 12,
    "projection_size": 6,
    "angle_size": 8,
    "batch_size": 5,
    "feature_scale": 0.1,
    "max_length": 40,
}
KINDS = ["discriminative", "generative"]


@pytest.fixture
def make_task(generated):
    def make(kind, precision="fp32", device="cpu", **changes):
        settings = MODELS.get(kind)(**SMALL | changes)
        task = PolicyTask(generated, settings, [], choose_hardware(device, precision))
        with torch.no_grad():
            for parameter in task.model.parameters():
                parameter.normal_(0, 0.4)
        task.model.eval()
        return task

    return make


def batch_of(task, chosen):
    return replace(task.examples.batch(np.array(chosen)), eta=task.settings.eta)


def loss_of(task, batch, objective=None):
    return task.model(task.environment, batch, objective == "language")["loss"].value()


@pytest.mark.parametrize("wide", [0, 100])
def test_generative_policy_equals_the_plain_one(make_task, monkeypatch, wide):
    monkeypatch.setattr(generative, "_WIDE", wide)
    task = make_task("generative", eta=0.6)
    fast, plain, batch = (
        task.model,
        PlainGenerativePolicy(task).eval(),
        batch_of(task, range(0, 40, 5)),
    )
    taken, decisions, decide = record_actions(fast), [], fast.decide
    fast.decide = lambda *arguments: decisions.append(decide(*arguments)) or decisions[-1]
    ours = loss_of(task, batch)
    theirs, steps = plain(batch, taken.__getitem__)
    assert len(steps) > 4
    for decision, expected in zip(decisions, steps, strict=True):
        torch.testing.assert_close(
            decision.log_probabilities.exp(), expected.exp(), atol=1e-4, rtol=0
        )
    (ours + theirs).backward()
    pairs = [
        (fast.output.weight, plain.output.weight),
        (fast.output.bias, plain.output.bias),
        (fast.eyes.query.weight, plain.query.weight),
        (fast.eyes.query.bias, plain.query.bias),
        (fast.to_hidden.weight, plain.to_hidden.weight),
    ]
    for mine, slow in pairs:
        torch.testing.assert_close(
            mine.grad, slow.grad, rtol=1e-2, atol=1e-3 * slow.grad.abs().max().item()
        )


@pytest.mark.parametrize(("half", "error"), [(False, 1e-5), (True, 2e-2)])
def test_shared_lstm_equals_torchs(half, error):
    torch.manual_seed(0)
    lstm, text = torch.nn.LSTM(10, 24, batch_first=True), torch.tensor([2, 0, 0, 2, 3, 2])
    words, hidden, cell = (torch.randn(s).requires_grad_() for s in ((4, 60, 10), (6, 24), (6, 24)))
    with torch.autocast("cpu", torch.bfloat16, half):
        ours = shared_lstm(lstm, word_gates(lstm, words), text, hidden, cell).float()
    theirs = lstm(words[text], (hidden[None], cell[None]))[0]
    inputs, pushed = [words, hidden, cell, *lstm.parameters()], torch.randn_like(theirs)
    found = ([outputs, *torch.autograd.grad(outputs, inputs, pushed)] for outputs in (ours, theirs))
    for mine, plain in zip(*found, strict=True):
        assert (mine - plain).norm() < error * plain.norm()


def test_candidates_share_their_dropout(make_task):
    policy = make_task("generative", dropout=0.5).model.train()
    dropped = policy._drop_alike(torch.ones(3, 200), torch.tensor([0, 1, 0]), 2)
    assert dropped[0].equal(dropped[2]) and not dropped[0].equal(dropped[1])


def test_discriminative_reader_equals_an_unpadded_lstm(make_task):
    task = make_task("discriminative")
    policy, tokens = (
        task.model,
        batch_of(task, [task.examples.length.argmin(), task.examples.length.argmax()]).tokens,
    )
    (memory, mask, _), (hidden, cell, _) = policy.begin(tokens, 20)
    for i, row in enumerate(tokens):
        *words, end = row[row != PAD][1:].tolist()
        outputs, (last, expected) = policy.reader(policy.words(torch.tensor([*words[::-1], end])))
        torch.testing.assert_close(
            (memory[i][mask[i]], cell[i], hidden[i]),
            (outputs, expected[0], policy.to_hidden(last[0]).tanh()),
        )


@pytest.mark.parametrize("objective", [*KINDS, "language"])
def test_example_scores_the_same_alone_and_in_a_padded_batch(make_task, objective):
    task = make_task(objective.replace("language", "generative"), eta=0, average_over="batch")

    def total(chosen):
        return loss_of(task, batch_of(task, chosen), objective) * len(chosen)

    short, long = task.examples.length.argmin(), task.examples.length.argmax()
    torch.testing.assert_close(
        total([short, long]), total([short]) + total([long]), rtol=1e-4, atol=1e-4
    )


def test_pretraining_scores_what_the_policy_scores_at_the_last_stop(make_task):
    task = make_task("generative", eta=0, teacher="supervised")
    decisions, decide, batch = [], task.model.decide, batch_of(task, [3])
    task.model.decide = lambda *arguments: decisions.append(decide(*arguments)) or decisions[-1]
    task.losses(batch)
    torch.testing.assert_close(
        -decisions[-1].tokens[0, 0].sum(),
        loss_of(task, batch, "language"),
    )


@pytest.mark.parametrize("objective", [*KINDS, "language"])
def test_fixed_shapes_give_the_same_gradients(make_task, objective):
    task = make_task(objective.replace("language", "generative"), mirror=True, max_steps=9)

    def gradients():
        torch.manual_seed(0)
        loss = loss_of(task, *task.batch(0), objective)
        return loss, *torch.autograd.grad(loss, list(task.model.parameters()))

    exact = gradients()
    with forcing_fixed_shapes():
        torch.testing.assert_close(gradients(), exact, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("objective", [*KINDS, "language"])
@pytest.mark.parametrize("hidden", [12, 260])
def test_training_reaches_every_weight_but_glove(make_task, objective, precision, device, hidden):
    changes = {"clip": 5, "hidden_size": hidden, "mirror": True, "word_dropout": 0.1}
    task = make_task(objective.replace("language", "generative"), precision, device, **changes)
    words = task.model.words
    before = words.glove.clone()
    Trainer(
        PretrainingTask(task, task.settings) if objective == "language" else task,
        task.settings,
        task.hardware,
    ).step()
    for name, parameter in task.model.named_parameters():
        assert parameter.grad.isfinite().all() and parameter.grad.any(), name
    known = dict(zip(task.card.vocabulary, words.known[:, 0].tolist(), strict=True))
    assert known["left"] and not known[task.card.vocabulary[UNK]]
    assert (words.glove == before).all() and not words.learned.grad[words.known[:, 0]].any()


def test_muon_takes_the_inner_matrices_and_every_weight_moves(make_task):
    task = make_task("generative", optimizer="muon", weight_decay=0)
    trainer, weights = Trainer(task, task.settings, task.hardware), {*task.model.named_parameters()}
    before = {name: weight.clone() for name, weight in weights}
    trainer.step()
    assert not any(weight.equal(before[name]) for name, weight in weights)
    muon, adam = (
        {name for name, weight in weights if weight in trainer.optimizers[key].state}
        for key in ("muon", "optimizer")
    )
    assert {"decoder.weight_hh_l0", "from_action.weight"} <= muon - adam
    assert {"output.weight", "words.learned", "to_hidden.bias"} <= adam - muon


@pytest.mark.parametrize("objective", [*KINDS, "language"])
def test_a_disguise_equals_a_scan_and_text_that_were_changed(make_task, objective):
    kind = objective.replace("language", "generative")
    task = make_task(kind, eta=0, mirror=True, feature_dropout=0.5)
    words, environment = task.card.vocabulary, task.environment

    def loss(batch):
        return loss_of(task, batch, objective)

    number = next(i for i in range(99) if words.index("left") in batch_of(task, [i]).tokens)
    torch.manual_seed(0)
    many, plain = task.perturbed(np.array([number] * 400), 400), batch_of(task, [number])
    mirrored = many.perturbation.sign < 0
    assert mirrored.float().mean().item() == pytest.approx(0.5, abs=0.1)
    assert (many.tokens[~mirrored] == plain.tokens).all()
    assert many.perturbation.channels.unique().tolist() == [0, 2]

    tokens, channels = many.tokens[mirrored][:1], many.perturbation.channels[mirrored][:1]
    other = {"left": "right", "right": "left"}
    assert [words[i] for i in tokens[0]] == [other.get(words[i], words[i]) for i in plain.tokens[0]]
    perturbed = loss(
        replace(plain, tokens=tokens, perturbation=Perturbation(channels, -torch.ones(1)))
    )
    assert not perturbed.isclose(loss(replace(plain, tokens=tokens)))

    # A mirror negates every heading, and so turns column c of the panorama into column -c.
    columns = -torch.arange(12) % 12
    views = (12 * torch.arange(3)[:, None] + columns).flatten()
    features = environment.world.features[:, views] * channels
    environment.world = replace(environment.world, features=features)
    environment.view, environment.heading = views[environment.view], -environment.heading
    changed = loss(replace(plain, tokens=tokens, view=views[plain.view]))
    torch.testing.assert_close(perturbed, changed, rtol=1e-4, atol=1e-4)


def test_mirror_needs_its_words():
    vocabulary = Vocabulary.count(["left right leftmost rightmost bright cleft"], 1)
    images = mirrored_words(vocabulary)
    changed = {vocabulary.words[i]: vocabulary.words[j] for i, j in enumerate(images) if i != j}
    assert changed == {"left": "right", "right": "left"} | {
        "leftmost": "rightmost",
        "rightmost": "leftmost",
    }
    with pytest.raises(WaywordError, match="mirror to false"):
        mirrored_words(Vocabulary.count(["links rechts"], 1))


def test_dropped_words_are_read_as_unknown_and_still_predicted(make_task):
    task = make_task("generative", word_dropout=0.25)
    policy, tokens = task.model, batch_of(task, [0] * 200).tokens
    whole, unknown = policy.begin(tokens, 4)[0][0], policy.words(torch.tensor(UNK))
    read, targets = policy.train().begin(tokens, 4)[0]
    lost = (read != whole).any(dim=2)
    assert targets.equal(tokens[:, 1:]) and (read[lost] == unknown).all()
    assert (lost.sum() / (tokens[:, :-1] > EOS).sum()).item() == pytest.approx(0.25, abs=0.04)


def test_eta_is_the_share_of_sampled_steps(make_task):
    task = make_task("discriminative", max_steps=1, max_length=4)
    with torch.no_grad():
        task.model.readout.weight.zero_()
    taken, batch = record_actions(task.model), batch_of(task, [0] * 3000)
    torch.manual_seed(0)
    task.losses(batch)
    choices = task.environment.valid[batch.agents.row[0]].sum().item()
    obeyed = (
        (taken[0] == task.environment.toward(batch.agents.row, batch.paths[:, -1])).float().mean()
    )
    assert obeyed.item() == pytest.approx(2 / 3 + 1 / 3 / choices, abs=0.03)


def test_token_entropy():
    tokens = torch.tensor([[[0.2, 0.9], [0.2, 1e-30], [0, 0]], [[0.5, 0.5], [0, 0], [0, 0]]]).log()
    np.testing.assert_allclose(token_entropy(tokens), [[1, 0], [np.nan, np.nan]], atol=1e-6)


@pytest.mark.parametrize("backtrack", [False, True])
def test_walks_do_not_depend_on_their_batch_and_beta_spans_the_two_policies(make_task, backtrack):
    tasks = {kind: make_task(kind) for kind in KINDS}
    first = tasks["generative"]

    def routes(**weights):
        members = {
            kind: Member(tasks[kind].model, first.check_examples, weight)
            for kind, weight in weights.items()
        }
        return [
            walk.route
            for walk in navigate(first.environment, members, Plan(8, backtrack), first.hardware)
        ]

    assert (
        routes(generative=1, discriminative=0) == routes(generative=1) != routes(discriminative=1)
    )
    together = routes(generative=0.5, discriminative=0.5)
    first.model.settings = first.settings.model_copy(update={"inference_batch_size": 1})
    assert routes(generative=0.5, discriminative=0.5) == together


@pytest.mark.parametrize("kind", KINDS)
def test_backtracking_restores_the_branchs_own_history(make_task, monkeypatch, kind):
    task, decided, choose = make_task(kind), [], backtracking.FrontierSearch.choose

    def recording(search, scores, targets, last):
        decided.append((search.route[0], search._branch, len(search.route), scores))
        scores = [scores[0] - 20, *scores[1:]]  # so that it wanders until it must go back
        return choose(search, scores, targets, last)

    monkeypatch.setattr(backtracking.FrontierSearch, "choose", recording)
    task.check_examples = type(task.examples)(
        **vars(task.examples)
        | {"route": task.examples.route[:1], "length": task.examples.length[:1]}
    )
    navigate(
        task.environment,
        {kind: Member(task.model, task.check_examples, 1)},
        Plan(12, True),
        task.hardware,
    )
    after_going_back = [
        (branch, scores) for _, branch, walked, scores in decided if walked > len(branch)
    ]
    assert after_going_back
    for branch, scores in after_going_back:
        batch = replace(batch_of(task, [0]), paths=torch.tensor([branch]))
        batch.lengths[0] = len(branch)
        last = along_references(task.model, task.environment, batch)[-1].decision
        np.testing.assert_allclose(last.log_probabilities[0].detach(), scores, atol=1e-3)
