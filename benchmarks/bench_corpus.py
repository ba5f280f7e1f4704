"""The memory of BLEU and CIDEr on 130,000 long texts, each made of eight of R2R's instructions."""

import json
import random
from pathlib import Path

from measure import WAYWORD, Figure, process_cost, real_data

_PATHS = 32_500


def figures(scratch: Path):
    items = json.loads((real_data() / "r2r/R2R_train.json").read_text())
    pool, draw = [text for item in items for text in item["instructions"]], random.Random(0)

    def texts(count: int) -> list[str]:
        return [" ".join(draw.choices(pool, k=8)) for _ in range(count)]

    dataset, said = scratch / "long_val.json", scratch / "said.json"
    paths = [items[0] | {"path_id": n, "instructions": texts(3)} for n in range(_PATHS)]
    dataset.write_text(json.dumps(paths))
    said.write_text(json.dumps(dict(enumerate(texts(_PATHS)))))
    options = "--metrics", "bleu_4,cider", "--scores", scratch / "scores"
    cost = process_cost([WAYWORD, "score", said, "--dataset", dataset, *options])
    size = (dataset.stat().st_size + said.stat().st_size) / 1e6
    yield Figure("corpus_gigabytes", cost.gigabytes, "< 2", f"{size:.0f} MB, {cost.seconds:.0f} s")
