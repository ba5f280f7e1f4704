"""A run's curves, in ``metrics.jsonl`` and TensorBoard."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from wayword.features.support.files import publishing
from wayword.features.support.locations import files_under, is_remote, upload


class RunLog:
    """Opens at iteration ``start``, dropping what a killed run logged after its last checkpoint."""

    def __init__(self, folder: Path, start: int) -> None:
        # SummaryWriter writes on a thread, whose death on a full disk would block training.
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import SessionLog

        kept = []
        with suppress(FileNotFoundError, ValueError):  # a kill can leave half a line
            for line in (folder / "metrics.jsonl").read_text(encoding="utf-8").splitlines():
                if json.loads(line)["iteration"] <= start:
                    kept.append(line + "\n")
        # An object cannot be appended to, so it is written here and sent at each checkpoint.
        self._staging = TemporaryDirectory(prefix="wayword-") if is_remote(folder) else None
        self._folder, self._local = folder, Path(self._staging.name) if self._staging else folder
        with publishing(path := self._local / "metrics.jsonl") as temporary:
            temporary.write_text("".join(kept), encoding="utf-8")
        self._lines = path.open("a", encoding="utf-8", buffering=1)
        (self._local / "tensorboard").mkdir(exist_ok=True)
        self._board = EventsWriter(str(self._local / "tensorboard/events"), f".{start}")
        self._event(start + 1, session_log=SessionLog(status=SessionLog.START))

    def _event(self, iteration: int, **content: object) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self._board.write_event(Event(wall_time=time.time(), step=iteration, **content))
        self._board.flush()

    def write(self, iteration: int, split: str, values: Mapping[str, float]) -> None:
        print(json.dumps({"iteration": iteration, "split": split, **values}), file=self._lines)
        scalars = [{"tag": f"{split}/{name}", "simple_value": v} for name, v in values.items()]
        self._event(iteration, summary={"value": scalars})

    def keep(self) -> None:
        """Make what was logged last as long as the checkpoint that follows."""
        if self._staging:
            for name in files_under(self._local):
                upload(self._local / name, self._folder / name)

    def close(self) -> None:
        self._lines.close()
        self._board.close()
        if self._staging:
            self._staging.cleanup()
