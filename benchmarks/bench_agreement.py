"""How well rules agree with people: sub-instruction cuts, their viewpoints, and turns."""

import re
from contextlib import closing
from pathlib import Path

import numpy as np
from measure import Figure, real_data

from wayword.features.datasets.fgr2r import agreement, read_fgr2r, reference_spans
from wayword.features.datasets.parts import chunk_words
from wayword.features.language.parsers import open_parser
from wayword.features.language.route_alignment import RouteAligner
from wayword.features.language.subinstructions import subinstruction_spans
from wayword.features.navgraph import GraphFolder
from wayword.scoring import Scorer


def _swap(text: str) -> str:
    return re.sub(r"left|right", lambda w: "left" if w[0] == "right" else "right", text.lower())


def _cut_viewpoints(data: Path):
    graphs, errors = GraphFolder(data / "connectivity"), []
    for one in read_fgr2r(data / "fgr2r/FGR2R_val_seen.json", with_ranges=True):
        graph, spans = graphs[one.episode.scan], reference_spans(one)
        path = graph.walk(one.episode.path, one.episode.path_id)
        chances = RouteAligner(graph, path, one.episode.heading).cuts(chunk_words(one.text, spans))
        for own, (_, end), (_, last) in zip(chances[1:-1], spans, one.ranges, strict=False):
            cuts = own.argmax(), round(end / spans[-1][1] * (len(path) - 1))
            errors.append([graph.distances[path[cut], path[last - 1]] for cut in cuts])
    for name, metres, target in (("exact", 0, ">= 0.5"), ("within_1.5_m", 1.5, ">= 0.65")):
        ours, even = (np.array(errors) <= metres).mean(axis=0)
        yield Figure(f"cut_viewpoint_{name}", ours, target, f"even cuts {even:.3f}")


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

    yield from _cut_viewpoints(data)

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
