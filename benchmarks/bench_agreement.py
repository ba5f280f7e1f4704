"""How well two rules agree with people: sub-instruction cuts, and the turns of a route."""

import re
from contextlib import closing
from pathlib import Path

from measure import Figure, real_data

from wayword.features.datasets.fgr2r import agreement, read_fgr2r
from wayword.features.language.parsers import open_parser
from wayword.features.language.subinstructions import subinstruction_spans
from wayword.scoring import Scorer


def _swap(text: str) -> str:
    return re.sub(r"left|right", lambda w: "left" if w[0] == "right" else "right", text.lower())


def figures(scratch: Path):
    data = real_data()
    references = read_fgr2r(data / "fgr2r/FGR2R_val_seen.json")
    # The chunker was developed on the even path ids.
    held_out = [r for r in references if int(r.episode.path_id) % 2]
    with closing(open_parser("corenlp")) as parser:
        for name, chosen in (("", references), ("_odd_paths", held_out)):
            found = agreement(chosen, subinstruction_spans([r.text for r in chosen], parser))
            yield Figure(f"boundary_f1{name}", found.boundary_f1, ">= 0.85")
            yield Figure(f"equal_chunk_count{name}", found.equal_count, ">= 0.70")

    for split in ("train", "val_unseen"):
        scorer = Scorer(
            data / f"r2r/R2R_{split}.json", graphs=data / "connectivity", metrics="turn_accuracy"
        )
        texts = scorer.references.texts
        swapped = {path: [_swap(text) for text in group] for path, group in texts.items()}
        human, wrong = (scorer(given).metrics["turn_accuracy"] for given in (texts, swapped))
        yield Figure(
            f"turn_gap_{split}", human - wrong, "> 0.41", f"people {human:.3f}, swapped {wrong:.3f}"
        )
    result = scorer(data / "outputs/sf_origin_val_unseen.json.gz")
    yield Figure("turn_accuracy_sf_origin", result.metrics["turn_accuracy"], "")
