"""The names of datasets and their splits."""

import re
from pathlib import Path

_SPLIT = re.compile(
    r"(?:^|[_\-. ])((?:val(?:id|idation)?(?:un)?(?:seen)?|test|train)(?![a-z]).*)", re.IGNORECASE
)
_NOT_OF_SPLIT = re.compile(r"(_(enc|xlmr|bert|guide|public|copy|\(\d+\)))+$")


def plain_name(path: Path) -> str:
    """Return a file's name without its format and compression endings."""
    return re.sub(
        r"(\.(json|jsonl|ndjson|csv|tsv|txt|parquet|gz|zip))+$", "", path.name, flags=re.I
    )


def dataset_and_split(path: Path) -> tuple[str, str]:
    """Read names from a file's: ``R2R_val_unseen_enc.json`` gives R2R and val_unseen."""
    name = plain_name(path)
    if not (found := _SPLIT.search(name)):
        return name, "dev" if name.lower() == "dev" else "all"
    split = _NOT_OF_SPLIT.sub("", re.sub(r"[_\-. ]+", "_", found[1].lower()))
    split = re.sub(r"^val(?:id|idation)?_?(?=(un)?seen)", "val_", split)
    return name[: found.start()] or name, split
