"""Fine-tuning the speaker on a metric, by self-critical training (Rennie et al. 2017)."""

from collections.abc import Sequence

import torch
from torch import nn

from wayword.features.geometry import Floats
from wayword.features.support.devices import upload
from wayword.training.engine.losses import Losses
from wayword.training.engine.task import Arguments
from wayword.training.speaker.decoding.judges import wrong_turns
from wayword.training.speaker.decoding.search import own_words, until_eos
from wayword.training.speaker.interface import repeated
from wayword.training.speaker.routes import RouteBatch
from wayword.training.speaker.settings import RewardSettings
from wayword.training.speaker.task import SpeakerTask
from wayword.training.speaker.texts import TextBatch


def _without_dropout(model: nn.Module) -> None:
    """Until the next iteration. cuDNN's recurrent layers give gradients only in training mode."""
    for layer in model.modules():
        layer.training = isinstance(layer, nn.RNNBase)


class RewardTask(SpeakerTask):
    """Samples several texts for each route, and favours those that beat the others' mean."""

    @property
    def reward(self) -> RewardSettings:
        assert self.settings.reward is not None
        return self.settings.reward

    def batch(self, iteration: int) -> Arguments:
        chosen = self.batches[iteration]
        numbers = self.texts.route[chosen]
        return self.routes.batch(numbers), self.texts.batch(chosen), tuple(numbers.tolist())

    def rewards(self, samples: Sequence[list[list[int]]], numbers: Sequence[int]) -> Floats:
        """Return (B, samples): what the texts that were drawn for some training routes earn."""
        references = [self.texts.of_route(number) for number in numbers]
        compared = self.codec.as_words(samples), self.codec.as_words(references)
        rewards = self.consensus()(*compared).weighted(self.reward.weights)
        if self.reward.turns:
            for earned, texts, number in zip(rewards, samples, numbers, strict=True):
                episode = self.training[number]
                said = (self.codec.tokenised(self.codec.decode(text)) for text in texts)
                wrong = wrong_turns(said, episode, self.world.graphs[episode.scan])
                earned -= self.reward.turns * wrong
        return rewards

    def losses(self, routes: RouteBatch, texts: TextBatch, numbers: Sequence[int]) -> Losses:  # type: ignore[override]
        model, count, temperature = self.model, self.reward.samples, self.reward.temperature
        usual = model(routes, texts, self.world.features, self.facts)["loss"]
        # With dropout, the texts would be drawn from one model and credited to another.
        _without_dropout(model)
        context = repeated(model.encode(routes, self.world.features, self.facts), count)
        steps = model.settings.max_length - 1
        draws = torch.rand((len(numbers) * count, steps), device=self.device)
        words = own_words(model, context, steps, draws, temperature)
        said = until_eos(words, model.eos)
        rewards = self.rewards([said[i : i + count] for i in range(0, len(said), count)], numbers)
        advantages = (rewards - rewards.mean(axis=1, keepdims=True)) * count / (count - 1)

        inputs = nn.functional.pad(words[:, :-1], (1, 0), value=model.bos)
        scores = model.word_scores(context, inputs).float() / temperature
        logs = model.speakable(scores).log_softmax(dim=2).gather(2, words[..., None])[..., 0]
        ends = (words == model.eos).long()
        totals = logs.where(ends.cumsum(dim=1) - ends == 0, 0).sum(dim=1)
        loss = -(totals * upload(advantages.ravel(), self.device, totals.dtype)).mean()
        return {
            "loss": usual * self.reward.likelihood + loss,
            "reward": upload(rewards.mean(), self.device, totals.dtype),
            "usual_loss": usual,
        }
