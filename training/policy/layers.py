"""The layers through which a policy reads words, views and objects."""

import torch
from torch import Tensor, nn

from wayword.features.text import EOS, PAD, UNK
from wayword.training.layers.attention import attention_mask
from wayword.training.layers.basic import Lstm
from wayword.training.layers.panorama import attend_views, normalised, panorama_angles
from wayword.training.policy.objects import BOX, VisibleObjects
from wayword.training.policy.observation import Observation
from wayword.training.policy.settings import BasePolicySettings, PolicySettings

_OWN_WIDTH = 128
_OBJECT_SIZE = 64


class WordVectors(nn.Module):
    """Frozen GloVe, and a learned vector for each word that has none. Its ``width`` may be 0."""

    glove: Tensor
    known: Tensor

    def __init__(self, settings: BasePolicySettings, words: int, width: int) -> None:
        super().__init__()
        size, self.dropout = settings.embedding_size, settings.word_dropout
        if not width:
            width, size = size or _OWN_WIDTH, None
        self.register_buffer("glove", torch.zeros(words, width))
        self.register_buffer("known", torch.zeros(words, 1, dtype=torch.bool))
        # About the spread of GloVe's own values.
        self.learned = nn.Parameter(0.4 * torch.randn(words, width))
        self.project = nn.Linear(width, size, bias=False) if size else nn.Identity()
        self.size, self.learn_all = size or width, settings.learned_words == "all"

    def forward(self, tokens: Tensor) -> Tensor:
        if self.training and self.dropout:
            lost = torch.rand(tokens.shape, device=tokens.device) < self.dropout
            tokens = tokens.masked_fill(lost & (tokens > EOS), UNK)
        learned = self.learned if self.learn_all else self.learned.masked_fill(self.known, 0)
        return nn.functional.embedding(tokens, self.project(self.glove + learned))


class ViewEncoder(nn.Module):
    """Features of candidate actions, and attention over the panorama from a hidden state."""

    angles: Tensor

    def __init__(self, settings: PolicySettings, width: int) -> None:
        super().__init__()
        self.size, self.scale = width + settings.angle_size, settings.feature_scale
        self.query = nn.Linear(settings.hidden_size, settings.projection_size)
        # The transpose of the views' projection, whose bias the softmax would cancel.
        self.to_views = nn.Linear(settings.projection_size, self.size, bias=False)
        nn.init.uniform_(self.to_views.weight, -(self.size**-0.5), self.size**-0.5)
        self.register_buffer("angles", panorama_angles(), persistent=False)

    def actions(self, seen: Observation) -> Tensor:
        """Return each candidate's view and angles, as (C, size)."""
        repeats = (self.size - seen.image.shape[1]) // 4
        return torch.cat([seen.image * self.scale, seen.angles.repeat(1, repeats)], dim=1)

    def panorama(self, seen: Observation, hidden: Tensor) -> Tensor:
        """Return what each hidden state (B, hidden_size) attends to around it, as (B, size)."""
        angles = self.angles.index_select(0, seen.column)
        scale: Tensor | float = self.scale
        if seen.perturbation:
            scale = scale * seen.perturbation.channels
            angles[..., 0] *= seen.perturbation.sign[:, None]  # the sine of the heading
        query = self.to_views(self.query(hidden))
        return attend_views(
            seen.features, seen.row, angles, query, torch.ones_like(angles[..., 0]), scale
        )


class ObjectNamer(nn.Module):
    """Scores each object by its box, view and labels, and by what it attends to in the text."""

    def __init__(self, word_size: int, width: int) -> None:
        super().__init__()
        size = _OBJECT_SIZE
        self.reader = Lstm(word_size, size, batch_first=True)
        self.box, self.label = nn.Linear(BOX, size), nn.Linear(word_size, size, bias=False)
        self.view = nn.Linear(width, size, bias=False)
        self.judge = nn.Sequential(nn.Linear(2 * size + 1, size), nn.GELU())
        self.output = nn.Linear(size, 1, bias=False)

    def forward(self, embed: WordVectors, tokens: Tensor, objects: VisibleObjects) -> Tensor:
        """Return (B, O), for instructions (B, W)."""
        words, labels = embed(tokens), embed(objects.words)
        mask, text = attention_mask(tokens != PAD)[:, None], self.reader(words)[0]
        label = self.label((labels * objects.weights[..., None]).sum(dim=2))
        things = self.box(objects.box) + label + 0.3 * self.view(normalised(objects.image, None))
        read = (things @ text.mT / _OBJECT_SIZE**0.5 + mask).softmax(dim=2) @ text
        # Whether the text says a label's very word, which holds for words that training never met.
        said = (objects.words[..., None] == tokens[:, None, None]).any(dim=3)
        match = objects.weights.masked_fill(~said | (objects.words <= EOS), 0).amax(2, keepdim=True)
        scores: Tensor = self.output(self.judge(torch.cat([things, things * read, 4 * match], 2)))
        return scores[..., 0]
