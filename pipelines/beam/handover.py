"""Handing jobs to workers through the shared folder.

A job on images lists its every file, and R2R's come to tens of megabytes. Inside Beam's graph they
would be copied to every worker several times over, so the graph holds only their hashes.
"""

import base64
import hashlib
import pickle
from pathlib import Path
from typing import Any

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import publish_json, read_record


def send(job: object, folder: Path, number: int) -> str:
    """Leave a job for a worker, and return the hash with which to receive it."""
    text = base64.b64encode(pickle.dumps(job)).decode()
    publish_json(folder / f"{number}.job", text)
    return _digest(text)


def receive(digest: str, folder: Path, number: int) -> Any:
    text = read_record(file := folder / f"{number}.job")
    # Unpickling runs code, and others may be able to write to the work folder.
    if not isinstance(text, str) or _digest(text) != digest:
        raise WaywordError(f"{file} is not as the driver wrote it. Run again.")
    return pickle.loads(base64.b64decode(text))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
