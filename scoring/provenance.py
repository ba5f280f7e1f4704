"""What a score's references are: which benchmark, whether official, and in which scans."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from wayword.features.datasets import official
from wayword.features.datasets.interface import Entry
from wayword.features.support.files import fingerprint
from wayword.scoring.inputs.references import References
from wayword.scoring.signatures import OWN_PART


@dataclass(frozen=True)
class Provenance:
    benchmark: str
    digest: str
    """Of the instructions that count, with their routes and goals. Regrouping a file keeps it."""
    status: official.Status
    """``official`` is a published split, whole. ``unknown`` is none that Wayword has digests of."""
    official: str
    """The published splits that they are or come from, such as ``R2R val_unseen``."""
    instructions: int
    in_training_houses: int
    """How many of those lie in the scans that the field trains on."""
    part: str = ""
    """What was chosen from the dataset's file, if not all: languages, or a subset."""

    @property
    def note(self) -> str:
        """The same in a sentence, for people."""
        what = {
            "official": f"{self.official}, official and whole",
            "subset": f"a subset of {self.official}",
            "altered": f"altered from {self.official}",
            "unknown": f"no official split that Wayword knows, read as {self.benchmark}",
        }[self.status]
        part = f" ({self.part})" if self.part else ""
        return (
            f"The references are {what}{part}: {self.instructions:,} instructions, of which "
            f"{self.in_training_houses:,} are in training scans."
        )

    def signature(self) -> list[str]:
        """Name the instructions that routes followed, which their paths alone do not show.

        An official split's signature is as it always was. So an altered one needs a part that every
        metric shares. Any other has a part that may be absent, as it is from earlier scores.
        """
        if self.status == "official":
            return []
        return [f"{'' if self.status == 'altered' else OWN_PART}instructions:{self.digest}"]

    def narrowed(self, name: str, by_scan: Mapping[str, int]) -> "Provenance":
        """Describe a subset of these references, given its number of instructions in each scan."""
        return replace(
            self,
            digest=fingerprint(self.digest, name)[:12],
            status="subset" if self.status == "official" else self.status,
            instructions=sum(by_scan.values()),
            in_training_houses=_in_training(by_scan),
            part=f"{self.part} subset {name}".strip(),
        )


def _in_training(by_scan: Mapping[str, int]) -> int:
    training = official.scans_by_split()["train"]
    return sum(count for scan, count in by_scan.items() if scan in training)


def provenance_of(references: References, benchmark: str, fields: Sequence[str]) -> Provenance:
    """Describe references. ``fields`` are those beyond their layout's that say what the task is."""
    entries: Sequence[Entry] = references.entries
    if fields:
        others = references.other_fields
        entries = [
            e._replace(extra={**others.get(e.episode.path_id, {}), **e.extra}) for e in entries
        ]
    keys = list(official.instruction_keys(entries, (*references.layout.goals, *fields)))
    digest = official.content_digest(keys)
    status, splits = official.match_splits(references.layout.kind, entries, keys, digest)
    names = " and ".join(split.split for split in splits)
    by_scan: dict[str, int] = {}
    for episode in (entry.episode for entry in entries):
        by_scan[episode.scan] = by_scan.get(episode.scan, 0) + len(episode.instructions)
    return Provenance(
        benchmark,
        digest,
        status,
        official=f"{splits[0].release} {names}" if splits else "",
        instructions=sum(by_scan.values()),
        in_training_houses=_in_training(by_scan),
    )
