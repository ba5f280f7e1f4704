"""What a reader of one dataset's layout must provide."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from wayword.features.episodes import Episode
from wayword.features.support.registry import Registry


class Entry(NamedTuple):
    """What one record of a dataset holds."""

    episode: Episode
    """Its ``path`` is empty if the dataset has texts and no routes."""
    instruction_id: str | None = None
    """Given where a record is one instruction. Entries of one path are then joined."""
    language: str = "en"
    extra: Mapping[str, Any] = {}
    """Whatever else its benchmark judges a route by, such as a target object."""
    alias: str | None = None
    """Another id by which the field's code names the instruction."""
    optional: bool = False
    """Whether a run is whole without a route for the instruction."""


class DatasetLayout:
    """Recognises and reads the records of a JSON or JSON Lines file. Their keys are lower case."""

    kind: ClassVar[str]
    """The dataset's name."""
    rank: ClassVar[int] = 0
    """Layouts are tried from the lowest rank up. Ours begin at 10."""
    joins: ClassVar[bool] = False
    """Whether a path may have several records, whose instructions are then joined."""
    fourth_optional: ClassVar[bool] = False
    """Whether a path's fourth instruction needs no route, as on R2R's leaderboard."""
    goals: ClassVar[tuple[str, ...]] = ()
    """The keys of an entry's ``extra`` that say what its task is."""
    fields: ClassVar[frozenset[str]] = frozenset()
    """The fields that it knows. If it lists any, the scorer looks at the others for a goal."""
    to_score: bool = False
    """Set by the scorer, which can do without a heading or instructions."""

    @property
    def instructions_of(self) -> str:
        """The benchmark whose kind of instructions it holds."""
        return self.kind

    def matches(self, record: dict[str, Any]) -> bool:
        """Say whether a file that begins with this record has this layout."""
        raise NotImplementedError

    def read(self, record: dict[str, Any], where: str) -> Entry | list[Entry]:
        """Check a record. ``where`` names it, for the message of a ``WaywordError``."""
        raise NotImplementedError


DATASETS = Registry("datasets", DatasetLayout, ["wayword.features.datasets"])
