"""Naming an object where a walk ends."""

from collections.abc import Sequence
from typing import Any

import torch

from wayword.features.support.devices import Hardware, to_device, upload
from wayword.features.support.records import id_as_given
from wayword.training.layers.transformer import MASKED
from wayword.training.policy.navigation import BATCH, Member, Walk
from wayword.training.policy.objects import ObjectTable


@torch.no_grad()
def name_objects(
    entries: Sequence[dict[str, Any]],
    member: Member,
    table: ObjectTable,
    walks: Sequence[Walk],
    hardware: Hardware,
) -> None:
    """Add to each walk's entry the object that a policy names, or null where none is in sight."""
    for chosen in member.examples.by_length(BATCH):
        ends = [walks[number].route[-1] for number in chosen]
        objects = table.at(upload(ends, hardware.device))
        tokens = to_device(member.examples.batch(chosen).tokens, hardware.device)
        with hardware.autocast():
            scores = member.policy.object_scores(tokens, objects).float()
        slots = scores.masked_fill(~objects.valid, MASKED).argmax(dim=1).tolist()
        for number, end, slot in zip(chosen, ends, slots, strict=True):
            entries[number]["predObjId"] = (
                id_as_given(table.ids[end][slot]) if table.ids[end] else None
            )
