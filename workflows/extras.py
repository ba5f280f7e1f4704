"""Optional dependencies, checked before a command that needs them starts."""

from importlib.util import find_spec

from wayword.features.errors import UnavailableError

_MODULES = {
    "pipelines": ("apache_beam", "gensim", "zarr"),
    "training": ("torch", "tensorboardX", "zarr"),
}


def require(*extras: str) -> None:
    """Give the install command if a package of these extras is missing."""
    if missing := {m: None for extra in extras for m in _MODULES[extra] if find_spec(m) is None}:
        raise UnavailableError(
            f"This command needs {', '.join(missing)}. In the Wayword checkout run: "
            f'pip install ".[{",".join(extras)}]"'
        )
