"""A policy on a pretrained model: MiniLM reads the instruction and each move's caption as text.

It needs transformers. Run `wayword fetch r2r-quick` first, and then, in this folder:
    wayword run r2r-quick --work ../work --data ../data --set map=null \\
        --set models.minilm.class=minilm_policy:MiniLMPolicy
"""

import torch
from torch import nn
from transformers import AutoModel, AutoTokenizer

import wayword


class MiniLMPolicy(wayword.BasePolicy):
    class Settings(wayword.BasePolicySettings):
        reads_text = True
        pretrained: str = "sentence-transformers/all-MiniLM-L6-v2"
        iterations: int = 200
        batch_size: int = 16
        accumulate: int = 2
        learning_rate: float = 1e-3
        validate_every: int = 200
        max_steps: int = 8

    def __init__(self, settings, words, width, glove_width):
        super().__init__(settings, words, width, glove_width)
        self.tokenizer = AutoTokenizer.from_pretrained(settings.pretrained)
        self.captions = wayword.Frozen(AutoModel.from_pretrained(settings.pretrained))
        self.instructions = AutoModel.from_pretrained(settings.pretrained)
        self.instructions.learning_rate = 2e-5
        size = self.instructions.config.hidden_size
        self.move, self.memory = nn.Linear(size + 4, size), nn.GRUCell(size, size)

    def read(self, encoder, texts):
        given = self.tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        given = given.to(self.move.weight.device)
        return encoder(**given).last_hidden_state, given["attention_mask"].bool()

    def begin(self, tokens, steps, texts):
        words, real = self.read(self.instructions, list(texts))
        return (words, real), words[:, 0]

    def decide(self, text, state, seen):
        (words, real), views = text, seen.candidate_view[seen.agent, seen.action].tolist()
        captions = [seen.captions[a][v] for a, v in zip(seen.agent.tolist(), views, strict=True)]
        sights = self.read(self.captions, captions)[0][:, 0]
        moves = self.move(torch.cat([sights, 4 * seen.angles], dim=1))
        wanted = nn.functional.scaled_dot_product_attention(
            state[:, None], words, words, real[:, None]
        )[:, 0]
        scores = (moves * (wanted + state)[seen.agent]).sum(dim=1) / moves.shape[1] ** 0.5
        return wayword.Decision(seen.log_probabilities(scores), (state, seen.spread(moves)))

    def advance(self, pending, action):
        state, moves = pending
        return self.memory(moves[torch.arange(len(action)), action].float(), state.float())
