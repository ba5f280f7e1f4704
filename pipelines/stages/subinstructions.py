"""The subinstructions table: where each instruction's clauses begin and end."""

from collections.abc import Iterable
from contextlib import closing
from functools import partial
from pathlib import Path

from wayword.features.language.parsers import ParserName, open_parser, parser_identity
from wayword.features.language.subinstructions import subinstruction_spans
from wayword.features.store.partitions import Meta
from wayword.features.store.tables import load_episodes, write_rows
from wayword.pipelines.context import Context
from wayword.pipelines.jobs import Job
from wayword.pipelines.settings import StoreSettings
from wayword.pipelines.stages.interface import Stage


def _write(episodes: Path, parser_name: ParserName, folder: Path) -> Meta:
    items = [
        (episode.path_id, number, text)
        for episode in load_episodes(episodes)
        for number, text in enumerate(episode.instructions)
    ]
    with closing(open_parser(parser_name)) as parser:
        spans = subinstruction_spans([text for _, _, text in items], parser)
    rows = (
        {"path_id": path_id, "instruction": number, "spans": found}
        for (path_id, number, _), found in zip(items, spans, strict=True)
    )
    write_rows(folder, "subinstructions", rows)
    return {"parser": parser_name, "instructions": len(items), "chunks": sum(map(len, spans))}


class Subinstructions(Stage):
    """Cuts a split's instructions by their dependency parses."""

    kind, rank, needs = "subinstructions", 9, ("episodes",)

    @classmethod
    def wanted(cls, settings: StoreSettings) -> bool:
        return settings.subinstructions is not None

    def keys(self, build: Context) -> Iterable[str]:
        return build.settings.subinstructions.splits if build.settings.subinstructions else ()

    def jobs(self, build: Context) -> Iterable[Job]:
        settings = build.settings.subinstructions
        assert settings is not None
        parser = parser_identity(settings.parser)
        for split in settings.splits:
            origin = {"the parser": parser, "the episodes": build.tables["episodes"][split].digest}
            writer = partial(_write, build.folder("episodes", split), settings.parser)
            yield self.job(split, origin, writer)
