"""Optional dependencies, checked before a command that needs them starts."""

from importlib.util import find_spec

from wayword.features.support.errors import UnavailableError

_MODULES = {
    "pipelines": ("apache_beam", "gensim", "h5py", "zarr"),
    "vision": ("PIL", "timm", "torch", "transformers"),
    "agents": ("openai",),
    "tuning": ("transformers",),
    "serve": ("fastapi", "uvicorn"),
    "training": ("torch", "tensorboardX", "zarr"),
}


def require(*extras: str) -> None:
    """Give the install command if a package of these extras is missing."""
    if missing := {m: None for extra in extras for m in _MODULES[extra] if find_spec(m) is None}:
        raise UnavailableError(
            f"This command needs {', '.join(missing)}. In the Wayword checkout run: "
            f'pip install ".[{",".join(extras)}]"'
        )


def require_detectron2() -> None:
    if find_spec("detectron2") is None:
        raise UnavailableError(
            "The Visual Genome detectors need detectron2, which pip does not have. In the Wayword "
            "checkout run: conda env create -f environment.yml. Or use a Hugging Face model, such "
            'as model = "facebook/detr-resnet-50", in place of detector, weights and labels.'
        )
