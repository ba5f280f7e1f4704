"""Whole processes of ``wayword score`` against pycocoevalcap on an old Java, on val unseen.

pycocoevalcap is handed text that is already tokenised. Neither side's time includes downloads.
Our first run includes compiling the search, exporting its grammar and converting METEOR's table.
"""

import json
import os
from pathlib import Path

from measure import WAYWORD, Figure, process_cost, ratio, real_data
from official import copy_pycocoevalcap, differing_items, official_command

from wayword.features.support.files import cache_folder
from wayword.scoring import Scorer
from wayword.scoring.protocols import prepare
from wayword.scoring.storage.tables import list_scorings

_WITHOUT_METEOR = "spice,spice_d,bleu_1,bleu_2,bleu_3,bleu_4,cider,rouge_l"


def figures(scratch: Path):
    dataset = real_data() / "r2r/R2R_val_unseen.json"
    copy = copy_pycocoevalcap(scratch)
    (scratch / "cache").mkdir()
    (scratch / "cache/jars").symlink_to(cache_folder() / "jars")
    environment = os.environ | {
        "WAYWORD_CACHE": str(scratch / "cache"),
        "NUMBA_CACHE_DIR": str(scratch / "compiled"),
    }

    def our_time(predictions, references, metrics=None, repeats=1):
        command = [WAYWORD, "score", predictions, "--dataset", references, "--scores", scratch]
        return process_cost(
            command + (["--metrics", metrics] if metrics else []), environment, repeats
        ).seconds

    def both(name, meteor, repeats=1):
        predictions = real_data() / f"outputs/{name}_val_unseen.json.gz"
        rows = Scorer(dataset, metrics="rouge_l")(predictions).items.to_pylist()
        items = [
            {
                "image_id": r["item"],
                "test": r["tokens"],
                "refs": prepare(r["reference_texts"], "r2r"),
            }
            for r in rows
        ]
        (scratch / "items.json").write_text(json.dumps(items))
        theirs = process_cost(
            *official_command(copy, scratch / "items.json", meteor, scratch / "out.json"), repeats
        )
        return theirs.seconds, our_time(
            predictions, dataset, None if meteor else _WITHOUT_METEOR, repeats
        )

    yield ratio("score_first_run", ">= 9, aim 15", *both("sf_origin", meteor=True))
    result = list_scorings(scratch)[0].load()
    differing = differing_items(result, json.loads((scratch / "out.json").read_text()))
    share = 1 - len(differing) / len(result.items)
    yield Figure("spice_equal_counts", share, ">= 0.995", f"ours and theirs: {differing}")
    yield ratio("score_new_system", ">= 8, aim 15", *both("sf_BLEU300", meteor=True))
    theirs, ours = both("sf_origin", meteor=False, repeats=5)
    yield ratio("score_seen_text", ">= 10", theirs, ours)

    episodes = json.loads(dataset.read_text())
    texts = {row["path_id"]: row["text"] for row in result.items.to_pylist()}
    larger = [e | {"path_id": f"{e['path_id']}x{n}"} for n in range(10) for e in episodes]
    (scratch / "larger.json").write_text(json.dumps(larger))
    (scratch / "texts.json").write_text(
        json.dumps({e["path_id"]: texts[e["path_id"][:-2]] for e in larger})
    )
    seconds = our_time(scratch / "texts.json", scratch / "larger.json", _WITHOUT_METEOR)
    yield Figure("texts_10x_cost", seconds / ours, "<= 12", "7,830 items of text seen before")
