"""Where the official scorers' jars are. They are never copied or changed."""

from importlib.util import find_spec
from pathlib import Path

from wayword.features.support.errors import UnavailableError
from wayword.features.support.java.maven import Jar

PARSER = "spice-1.0+corenlp-3.6.0"
"""Every signature of instructions names SPICE's parser, so that adding SPICE keeps it."""

SPICE_CORENLP = (
    Jar(
        "edu.stanford.nlp",
        "stanford-corenlp",
        "3.6.0",
        "d341d5863276f55782c5ef73212222d6b3b48e02ae1951ab6de7618d28b12742",
        7_270_741,
    ),
    Jar(
        "edu.stanford.nlp",
        "stanford-corenlp",
        "3.6.0",
        "d285157bd7887ee3018094b5dbae092e49088b023361ccdb550ee1daf9b2c9bd",
        378_116_526,
        "models",
    ),
)


def coco_file(name: str) -> Path:
    """Return a file that pycocoevalcap ships."""
    spec = find_spec("pycocoevalcap")
    for folder in (spec and spec.submodule_search_locations) or ():
        if (path := Path(folder, name)).exists():
            return path.absolute()
    raise UnavailableError(f"pycocoevalcap lacks {name}. Run: pip install pycocoevalcap==1.2")
