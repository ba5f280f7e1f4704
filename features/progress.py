"""Progress bars on standard error, shown only on a terminal."""

from typing import Any


def progress(description: str, total: int | None = None, unit: str = "it", **options: Any) -> Any:
    """Return a tqdm bar."""
    from tqdm import tqdm

    return tqdm(desc=description, total=total, unit=unit, disable=None, leave=False, **options)
