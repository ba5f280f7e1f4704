"""Fine-tuning the speaker on a metric, by self-critical training (Rennie et al. 2017)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from wayword.features.devices import Hardware
from wayword.features.store.snapshots import Snapshot
from wayword.features.text import EOS
from wayword.training.models.encoder import RouteBatch
from wayword.training.replay import Batch
from wayword.training.settings import SpeakerSettings
from wayword.training.speaker.consensus import Consensus
from wayword.training.speaker.losses import own_words, speaker_losses
from wayword.training.speaker.task import SpeakerTask
from wayword.training.speaker.texts import TextBatch


class RewardTask(SpeakerTask):
    """Samples several texts for each route, and favours those that beat the others' mean."""

    replayable = False

    def __init__(self, snapshot: Snapshot, settings: SpeakerSettings, hardware: Hardware) -> None:
        super().__init__(snapshot, settings, hardware)
        assert settings.reward is not None
        self.reward = settings.reward
        self._consensus = Consensus(self.episodes, self.vocabulary)
        self._references = np.split(
            self.texts.tokens[:, 1:], np.flatnonzero(np.diff(self.texts.route)) + 1
        )

    def batch(self, iteration: int) -> Batch:
        chosen = self.batches[iteration]
        numbers = self.texts.route[chosen]
        return self.routes.batch(numbers), self.texts.batch(chosen), numbers

    def losses(self, routes: RouteBatch, texts: TextBatch, numbers: Any) -> dict[str, Tensor]:
        decoder, count = self.model.decoder, self.reward.samples
        memory = self.model.encoder(routes, self.world.features, self.facts)
        taught = speaker_losses(self.model, memory, routes.mask, texts, self.settings, align=False)
        memory, mask = (t.repeat_interleave(count, dim=0) for t in (memory, routes.mask))
        steps = self.settings.max_length - 1
        words = own_words(
            decoder, memory, mask, steps, torch.rand((len(mask), steps), device=mask.device)
        )
        groups = words.view(len(numbers), count, -1).cpu().numpy()
        rewards = np.stack(
            [
                self._consensus(group, self._references[number]).weighted(self.reward.weights)
                for group, number in zip(groups, numbers, strict=True)
            ]
        )
        gains = (rewards - rewards.mean(axis=1, keepdims=True)) * count / (count - 1)

        inputs = torch.nn.functional.pad(words[:, :-1], (1, 0), value=decoder.bos)
        states, _ = decoder.read(inputs, memory.dtype)
        attended, _ = decoder.attention(states, memory, mask, decoder.attention.key(memory))
        logs = decoder.speakable(decoder.logits(attended).float()).log_softmax(dim=2)
        said = (inputs == EOS).cumsum(dim=1) == 0
        totals = (logs.gather(2, words[..., None])[..., 0] * said).sum(dim=1)
        loss = -(totals * totals.new_tensor(gains.ravel())).mean()
        return {
            "loss": loss + self.reward.likelihood * taught["loss"],
            "reward": loss.new_tensor(rewards.mean()),
            "cross_entropy": taught["loss"],
        }
