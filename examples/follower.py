"""Train a follower in plain PyTorch on Wayword's environment, and score it on unseen scans.

Run `wayword demo` first, and then: python examples/follower.py work/demo work/demo/demo-data
"""

import re
import sys
from pathlib import Path
from zlib import crc32

import torch
from torch import nn

import wayword
from wayword.scoring import Scorer

BUCKETS, SIZE = 1024, 48


def encode(instructions):
    """Hash each word to an id. 0 is padding."""
    words = (re.findall(r"\w+|\.", text.lower()) for text in instructions)
    ids = [torch.tensor([1 + crc32(w.encode()) % (BUCKETS - 1) for w in text]) for text in words]
    return nn.utils.rnn.pad_sequence(ids, batch_first=True)


class Follower(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.words = nn.Embedding(BUCKETS, SIZE)
        self.reader = nn.GRU(SIZE, SIZE, batch_first=True)
        self.view = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, SIZE))
        self.move = nn.Linear(3, SIZE)
        self.memory = nn.GRUCell(2 * SIZE, SIZE)
        self.judge = nn.Sequential(nn.Linear(2 * SIZE, SIZE), nn.ReLU(), nn.Linear(SIZE, 1))

    def walk(self, environment, ids):
        """Follow the teacher in training, and its own choices otherwise. Return the loss."""
        seen = environment.reset(ids)
        tokens = encode(seen.instruction)
        text, _ = self.reader(self.words(tokens))
        sentence = (tokens == encode(["."])).cumsum(dim=1)
        state, loss, step = torch.zeros(len(tokens), SIZE), 0, 0
        while not seen.done.all():
            # Attention starts out on the sentence of this step's number, and may learn otherwise.
            focus = (text @ state[..., None])[..., 0] / SIZE - 4 * (sentence - step).abs()
            focus = focus.masked_fill(tokens == 0, -1e9).softmax(dim=1)
            read = (focus[..., None] * text).sum(dim=1)
            turn, moving = seen.candidate_turn, seen.candidate_distance.sign()
            moves = self.move(torch.stack([turn.sin(), turn.cos(), moving], dim=2))
            moves = moves + 0.1 * self.view(seen.candidate_features)
            scores = self.judge(torch.cat([moves, read[:, None].expand_as(moves)], dim=2))[..., 0]
            scores = scores.masked_fill(~seen.valid, -torch.inf)
            loss = loss + nn.functional.cross_entropy(scores, seen.teacher)
            action = seen.teacher if self.training else scores.argmax(dim=1)
            state = self.memory(torch.cat([moves[range(len(action)), action], read], dim=1), state)
            seen, step = environment.step(action), step + 1
        return loss


def main(work, data):
    torch.manual_seed(0)
    store = wayword.open_store(work, "demo")
    model, training = Follower(store.feature_width), store.environment("train")
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    for step in range(300):
        optimizer.zero_grad()
        model.walk(training, training.batches(32, seed=step)[0]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    unseen = store.environment("val_unseen")
    with torch.no_grad():
        model.eval().walk(unseen, unseen.ids)
    scorer = Scorer(Path(data, "Demo_val_unseen.json"), graphs=Path(data, "connectivity"))
    print(f"Success rate: {scorer(unseen.trajectories()).metrics['sr']:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
