"""The checker, a hallucination detector: an HMM aligner scores words, and a critic flags them.

The aligner learns from true instructions alone. The critic learns from corrupted ones, and sees
the route only through the aligner's evidence, so it has little by which to remember a scan.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wayword.features.support.devices import uncached_autocast
from wayword.features.text import EOS, PAD, UNK, Vocabulary
from wayword.training.checker import claims
from wayword.training.checker.aligner import Alignment, HmmAligner, Scene, at_words
from wayword.training.checker.cues import WordCues
from wayword.training.checker.routes import GEOMETRY, SECTORS, StepBatch, places_of_senses
from wayword.training.checker.settings import CheckerSettings
from wayword.training.engine.losses import Losses, Mean
from wayword.training.layers.basic import Dropout, Lstm, read_backwards

_SURPRISE_WEIGHT = 1.5
"""At 1 the loss would be the likelihood. The rest keeps fluency a language model by itself."""
_SIDES_WEIGHT = 0.7
"""Of telling left from right and up from down, which are few of the words but matter most."""
_INVENTED_WEIGHT = 0.3
_EVIDENCE = 16 + 2 * SECTORS + GEOMETRY
_WORD_SIZE = 32


@dataclass(frozen=True)
class Drafts:
    """Corrupted instructions. All are (B, W). At EOS, being wrong is stopping short."""

    tokens: Tensor
    cues: Tensor
    """(B, W, C): see :class:`WordCues`."""
    known: Tensor
    """1 at claims and at EOS."""
    wrong: Tensor
    invented: Tensor


class Findings(NamedTuple):
    logits: Tensor
    """(B, W, 2): that a token is wrong, and that it is invented if it is wrong."""
    aligned: Alignment


class Critic(nn.Module):
    """A bidirectional LSTM whose results do not depend on how far a text is padded."""

    def __init__(self, settings: CheckerSettings, words: int, cues: int) -> None:
        super().__init__()
        size, self.word_dropout = settings.hidden_size, settings.word_dropout
        self.embedding = nn.Embedding(words, _WORD_SIZE)
        nn.init.normal_(self.embedding.weight, std=0.3)
        self.widen = nn.Linear(_WORD_SIZE + _EVIDENCE + cues, 2 * size)
        self.lstms = nn.ModuleList(Lstm(size, size // 2, batch_first=True) for _ in range(2))
        self.mix = nn.Linear(2 * size, size)
        self.output = nn.Linear(size, 2)
        self.drop = Dropout(settings.dropout)

    def forward(self, tokens: Tensor, evidence: Tensor) -> Tensor:
        mask = tokens != PAD
        if self.training and self.word_dropout:
            lost = torch.rand(tokens.shape, device=tokens.device) < self.word_dropout
            tokens = tokens.masked_fill(lost & (tokens != EOS), UNK)
        states = F.glu(self.widen(torch.cat([self.embedding(tokens), evidence], dim=2)))
        onwards, back = self.lstms[0](states)[0], read_backwards(self.lstms[1], states, mask)
        states = torch.cat([states, onwards, back], dim=2)
        logits: Tensor = self.output(F.silu(self.mix(self.drop(states))))
        return logits.float()


class Checker(nn.Module):
    senses: Tensor
    """(V,): the same number for words of the same sense."""
    opposites: Tensor
    """(V,): right for left, down for up, and each other word for itself."""
    nouns: Tensor
    """(V,): true at the words that can be suggested as a landmark."""
    calibration: Tensor
    """(2,): a slope and an offset."""

    def __init__(self, settings: CheckerSettings, words: int, width: int, glove_width: int) -> None:
        super().__init__()
        self._weighted_words = settings.caption_words
        self.narrator = HmmAligner(settings, words, width)  # its name in checkpoints
        self.cues = WordCues(settings)
        self.critic = Critic(settings, words, self.cues.size)
        self.register_buffer("senses", torch.arange(words))
        self.register_buffer("opposites", torch.arange(words))
        self.register_buffer("nouns", torch.zeros(words, dtype=torch.bool))
        # It is kept among the weights, whose digest signs the scores, unless it changes nothing.
        calibration = torch.tensor(settings.calibration, dtype=torch.float32)
        self.register_buffer("calibration", calibration, settings.calibration != (1, 0))

    def prepare(
        self, vocabulary: Vocabulary, caption_words: Sequence[str], nouns: set[str]
    ) -> None:
        """Fill the tables about words, which a checkpoint then holds."""
        own, channels = places_of_senses(vocabulary.words), places_of_senses(caption_words)
        pairs = claims.SIDES | {"up": "down", "down": "up"}
        self.senses.copy_(torch.tensor([own[claims.sense(word)] for word in vocabulary.words]))
        self.opposites.copy_(
            torch.tensor(vocabulary.encode([pairs.get(word, word) for word in vocabulary.words]))
        )
        named = [channels.get(claims.sense(word), -1) for word in vocabulary.words]
        self.narrator.channels.copy_(torch.tensor(named))
        self.narrator.weighted[self._weighted_words : len(caption_words)] = 0
        self.nouns.copy_(torch.tensor([word in nouns for word in vocabulary.words]))

    def _repeats(self, tokens: Tensor, states: Tensor) -> list[Tensor]:
        """Say whether each word was said before, and how far it shares its state with its like."""
        senses = self.senses[tokens]
        same = (senses[:, :, None] == senses[:, None]) & (tokens > EOS)[:, None]
        earlier, shared = same.tril(-1), states @ states.mT
        one, two = F.pad(earlier, (1, -1, 1, -1)), F.pad(earlier, (2, -2, 2, -2))
        runs = earlier, earlier & one, earlier & one & two
        return [
            *(run.any(dim=2).float() for run in runs),
            shared.masked_fill(~earlier, 0).sum(dim=2),
            shared.masked_fill(~same.triu(1), 0).sum(dim=2),
        ]

    def _evidence(self, scene: Scene, tokens: Tensor, aligned: Alignment) -> Tensor:
        """Return (B, W, _EVIDENCE): all that the critic learns of the route."""
        reading, fits, before, apart = aligned
        opposite = self.narrator.fits(scene, reading, self.opposites[tokens])
        states = F.normalize(apart * fits, 1, 2, 1e-30)
        padding, channels = scene.entry[:, None, :, 0] == 0, self.narrator.channels[tokens]
        named = at_words(scene.sights.flatten(1, 2), channels.clamp(min=0)).float()
        named = named.masked_fill(channels[..., None] < 0, 0).unflatten(2, (-1, SECTORS))
        at_steps = states.unflatten(2, (named.shape[2], -1)).sum(dim=3)
        place = (states * torch.arange(fits.shape[2], device=tokens.device)).sum(dim=2)
        ratios = [(at * fit).sum(dim=2) for at in (apart, before) for fit in (fits, opposite)]
        ratios += (fit.masked_fill(padding, 0).amax(dim=2) for fit in (fits, opposite))
        values = [
            *((ratio + 1e-4).log() for ratio in (*ratios, (states * before).sum(dim=2))),
            reading.surprise(tokens) / 4,
            place - F.pad(place, (1, -1)),
            states.amax(dim=2),
            (channels >= 0).float(),
            *self._repeats(tokens, states),
        ]
        here = (at_steps[..., None] * named).sum(dim=2)
        parts = torch.stack(values, dim=2), here, named.amax(dim=2), states @ scene.geometry
        return torch.cat(parts, dim=2)

    def find(self, scene: Scene, tokens: Tensor, cues: Tensor) -> Findings:
        with torch.no_grad(), uncached_autocast(tokens.device):
            aligned = self.narrator(scene, tokens)
            evidence = self._evidence(scene, tokens, aligned)
        return Findings(self.critic(tokens, torch.cat([evidence, cues], dim=2)), aligned)

    def _aligner_losses(self, scene: Scene, tokens: Tensor) -> dict[str, Mean]:
        reading, fits, before, apart = self.narrator(scene, tokens)
        opposites, real = self.opposites[tokens], (tokens != PAD).float()
        own = (apart * fits).sum(dim=2)
        other = (apart * self.narrator.fits(scene, reading, opposites)).sum(dim=2)
        sided = real.masked_fill(opposites == tokens, 0)
        return {
            "surprise": Mean((reading.surprise(tokens) * real).sum(), real.sum()),
            "route_gain": Mean(((before * fits).sum(dim=2).log() * real).sum(), real.sum()),
            "sides": Mean(((other / own).log1p() * sided).sum(), sided.sum()),
        }

    def forward(self, routes: StepBatch, tokens: Tensor, drafts: Drafts) -> Losses:
        """Learn from true instructions (B, W), and from corrupted ones for the same routes."""
        scene = self.narrator.survey(routes)
        told = self._aligner_losses(scene, tokens)
        logits = self.find(scene, drafts.tokens, drafts.cues).logits
        targets = torch.stack([drafts.wrong, drafts.invented], dim=2)
        weights = torch.stack([drafts.known, drafts.known * drafts.wrong], dim=2)
        errors = F.binary_cross_entropy_with_logits(logits, targets, weights, reduction="none")
        wrong, invented = (Mean(part.sum(), drafts.known.sum()) for part in errors.unbind(dim=2))
        loss = (
            told["surprise"] * _SURPRISE_WEIGHT
            + told["route_gain"] * -1
            + told["sides"] * _SIDES_WEIGHT
            + wrong
            + invented * _INVENTED_WEIGHT
        )
        return {"loss": loss, **told, "errors": wrong}
