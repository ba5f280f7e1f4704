"""Reference texts without routes, in the layout of COCO's captions or of SPICE's input."""

from typing import Any

from wayword.features.datasets.interface import DatasetLayout, Entry
from wayword.features.episodes import Episode, check_text
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.records import as_id


class Coco(DatasetLayout):
    kind = "COCO"
    rank = 10
    joins = True

    def matches(self, record: dict[str, Any]) -> bool:
        routed = record.keys() >= {"scan", "path"} and record.keys().isdisjoint(("caption", "refs"))
        return "image_id" in record and not routed

    def read(self, record: dict[str, Any], where: str) -> Entry:
        if "image_id" not in record or not record.keys() & {"caption", "refs"}:
            raise WaywordError(
                f"{where} needs image_id, and caption or refs. It has {listing(record)}."
            )
        found = record.get("refs", record.get("caption"))
        texts = (check_text(text, where) for text in (found if type(found) is list else [found]))
        return Entry(Episode(as_id(record["image_id"], where), "", (), 0, tuple(texts)))
