"""Fine-tuning the speaker on a metric, by self-critical training (Rennie et al. 2017)."""

from typing import Any

import numpy as np
import torch
from torch import nn

from wayword.features.geometry import Floats, Ints
from wayword.features.store.snapshots import Snapshot
from wayword.features.support.devices import Hardware
from wayword.features.text import EOS
from wayword.training.engine.losses import Losses
from wayword.training.engine.replay import Batch
from wayword.training.speaker.decoding.consensus import Consensus
from wayword.training.speaker.decoding.search import own_words
from wayword.training.speaker.interface import repeated
from wayword.training.speaker.routes import RouteBatch
from wayword.training.speaker.settings import SpeakerSettings
from wayword.training.speaker.task import SpeakerTask
from wayword.training.speaker.texts import TextBatch
from wayword.training.speaker.turn_check import wrong_turns


def _without_dropout(model: nn.Module) -> None:
    """Until the next iteration. cuDNN's recurrent layers give gradients only in training mode."""
    for layer in model.modules():
        layer.training = isinstance(layer, nn.RNNBase)


class RewardTask(SpeakerTask):
    """Samples several texts for each route, and favours those that beat the others' mean."""

    def __init__(self, snapshot: Snapshot, settings: SpeakerSettings, hardware: Hardware) -> None:
        super().__init__(snapshot, settings, hardware)
        assert settings.reward is not None
        self.reward, self.replayable = settings.reward, False
        self._consensus = Consensus(self.episodes, self.vocabulary)
        self._references = np.split(
            self.texts.tokens[:, 1:], np.flatnonzero(np.diff(self.texts.route)) + 1
        )

    def batch(self, iteration: int) -> Batch:
        chosen = self.batches[iteration]
        numbers = self.texts.route[chosen]
        return self.routes.batch(numbers), self.texts.batch(chosen), tuple(numbers.tolist())

    def _rewards(self, texts: Ints, number: int) -> Floats:
        """Return what each of a route's sampled texts (samples, W) is worth."""
        worth = self._consensus(texts, self._references[number]).weighted(self.reward.weights)
        if not self.reward.turns:
            return worth
        episode, said = self.episodes[number], [self.vocabulary.decode(t) for t in texts.tolist()]
        wrong = wrong_turns(said, episode, self.world.graphs[episode.scan])
        return worth - self.reward.turns * wrong

    def losses(self, routes: RouteBatch, texts: TextBatch, numbers: Any) -> Losses:
        model, count = self.model, self.reward.samples
        taught = model(routes, texts, self.world.features, self.facts)
        # With dropout, the texts would be drawn from one model and credited to another.
        _without_dropout(model)
        context = repeated(model.encode(routes, self.world.features, self.facts), count)
        steps, heat = self.settings.max_length - 1, self.reward.temperature
        draws = torch.rand((len(numbers) * count, steps), device=self.device)
        words = own_words(model, context, steps, draws, heat)
        groups = words.view(len(numbers), count, -1).cpu().numpy()
        rewards = np.stack([self._rewards(*pair) for pair in zip(groups, numbers, strict=True)])
        gains = (rewards - rewards.mean(axis=1, keepdims=True)) * count / (count - 1)

        inputs = torch.nn.functional.pad(words[:, :-1], (1, 0), value=model.bos)
        logs = model.speakable(model.word_scores(context, inputs).float() / heat).log_softmax(dim=2)
        said = (inputs == EOS).cumsum(dim=1) == 0
        totals = (logs.gather(2, words[..., None])[..., 0] * said).sum(dim=1)
        loss = -(totals * totals.new_tensor(gains.ravel())).mean()
        return {
            "loss": loss + self.reward.likelihood * taught["loss"],
            "reward": loss.new_tensor(rewards.mean()),
            "usual_loss": taught["loss"],
        }
