"""A pretrained language model as a speaker: it reads each route as text, and has its own tokeniser.

It needs transformers. Run `wayword demo` first, and then, in this folder:
    wayword run demo --work ../work/demo --data ../work/demo/demo-data \\
        --set models.t5.class=t5_speaker:T5Speaker
"""

from functools import partial

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import wayword


class T5Speaker(wayword.Speaker):
    texts_at_once = 64

    class Settings(wayword.SpeakerSettings):
        reads_text = True
        pretrained: str = "google/flan-t5-small"
        iterations: int = 200
        batch_size: int = 8
        learning_rate: float = 5e-4
        validate_every: int = 100

        def tokenizer(self):
            pieces = AutoTokenizer.from_pretrained(self.pretrained)
            encode = partial(pieces.encode, add_special_tokens=False)
            pad, eos, special = pieces.pad_token_id, pieces.eos_token_id, pieces.all_special_ids
            # T5 begins a text with its padding.
            return wayword.Tokenizer(encode, pieces.decode, pad, eos, pad, unspoken=special)

    def __init__(self, settings, words, width, glove_width):
        super().__init__(settings, words, width, glove_width)
        self.t5 = AutoModelForSeq2SeqLM.from_pretrained(settings.pretrained)

    def encode(self, routes, features, facts):
        ids = [[*self.tokenizer.encode(f"Directions: {t}"), self.eos] for t in routes.text]
        ids = pad_sequence(list(map(torch.tensor, ids)), True, self.pad).to(features.device)
        mask = ids != self.pad
        return self.t5.encoder(ids, mask).last_hidden_state, mask

    def read(self, context, inputs, cache=None):
        # By position, since releases of transformers name the cache differently.
        return self.t5(None, context[1], inputs, None, context[:1], cache)[:2]

    def word_scores(self, context, inputs):
        return self.read(context, inputs)[0]

    def step(self, context, state, word):
        scores, cache = self.read(context, word[:, None], *state)
        return scores[:, 0], (cache,)

    def select(self, state, texts):
        state[0].batch_select_indices(texts)
        return state
