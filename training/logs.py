"""A run's curves, in ``metrics.jsonl`` and TensorBoard."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from wayword.features.files import publishing


class RunLog:
    """Opens at iteration ``start``, dropping what a killed run logged after its last checkpoint."""

    def __init__(self, folder: Path, start: int) -> None:
        from tensorboardX import SummaryWriter

        path = folder / "metrics.jsonl"
        kept = []
        with suppress(FileNotFoundError, ValueError):  # a kill can leave half a line
            for line in path.read_text(encoding="utf-8").splitlines():
                if json.loads(line)["iteration"] <= start:
                    kept.append(line + "\n")
        with publishing(path) as temporary:
            temporary.write_text("".join(kept), encoding="utf-8")
        self._lines = path.open("a", encoding="utf-8", buffering=1)
        self._board = SummaryWriter(str(folder / "tensorboard"), purge_step=start + 1)

    def write(self, iteration: int, split: str, values: Mapping[str, float]) -> None:
        print(json.dumps({"iteration": iteration, "split": split, **values}), file=self._lines)
        for name, value in values.items():
            self._board.add_scalar(f"{split}/{name}", value, iteration)

    def close(self) -> None:
        self._lines.close()
        self._board.close()
