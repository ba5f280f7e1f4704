"""One of each kind of part, as a user would write it outside the package."""

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import nn

import wayword
from wayword.scoring import MeanMetric


class Brevity(MeanMetric):
    kind = "brevity"

    def compute(self, batch):
        return {"brevity": [1 / (1 + len(text.split())) for text in batch.texts]}


class Degrees(wayword.Stage):
    needs = ("graphs",)

    def compute(self, key, inputs):
        moves = pq.read_table(inputs["graphs"][0] / "moves.parquet")
        return pa.table({"scan": [key], "moves": [len(moves) * self.options.get("times", 1)]})


class Tours(wayword.DatasetLayout):
    kind = "Tours"

    def matches(self, record):
        return "stops" in record

    def read(self, record, where):
        route = record["tour"], record["house"], tuple(record["stops"])
        return wayword.Entry(wayword.Episode(*route, 0.0, (record["said"],)))


class Parrot(wayword.Speaker):
    """Its state is three-dimensional, and is no LSTM's."""

    class Settings(wayword.SpeakerSettings):
        size: int = 8

    def __init__(self, settings, words, width, glove_width):
        super().__init__(settings, words, width, glove_width)
        self.look = nn.Linear(4, settings.size)
        self.embedding = nn.Embedding(words, settings.size)
        self.output = nn.Linear(2 * settings.size, words)

    def encode(self, routes, features, facts):
        return (self.look(routes.padded(routes.action_angles)[:, 0]),)

    def begin(self, context):
        return context, (torch.stack([context[0], context[0]], dim=1),)

    def step(self, context, state, word):
        last_two = torch.stack([state[0][:, 1], self.embedding(word) + context[0]], dim=1)
        return self.output(last_two.flatten(1)), (last_two,)


class Homing(wayword.Policy):
    def __init__(self, settings, words, width, glove_width):
        super().__init__(settings, words, width, glove_width)
        self.judge = nn.Bilinear(4, 4, 1)

    def begin(self, tokens, steps):
        return (), (torch.ones_like(tokens[:, :1]).float(),)

    def decide(self, text, state, seen):
        where = torch.cat([seen.position, state[0]], dim=1)[seen.agent]
        scores = self.judge(where, seen.angles)[:, 0]
        return wayword.Decision(seen.log_probabilities(scores), state)
