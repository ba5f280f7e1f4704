"""What workers run: each function joins a computation to the table that keeps its result."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from wayword.features.episodes import Episode, checked_episodes
from wayword.features.errors import WaywordError, listing
from wayword.features.extract.detection_files import SpooledDetections, spool_detections
from wayword.features.extract.parsers import ParserName, open_parser
from wayword.features.extract.subinstructions import subinstruction_spans
from wayword.features.extract.view_files import SpooledViews, read_view_file, spool_views
from wayword.features.navgraph import NavGraph, read_graph
from wayword.features.records import stream_json_items
from wayword.features.store import tables
from wayword.features.store.partitions import Meta
from wayword.features.text import tokenize
from wayword.knowledge.conceptnet import top_facts
from wayword.knowledge.glove import read_vectors
from wayword.knowledge.labels import entity_word, relation_words


def graph(source: Path, scan: str, folder: Path) -> Meta:
    return tables.write_graph(folder, read_graph(source, scan))


def known_graph(known: NavGraph, folder: Path) -> Meta:
    return tables.write_graph(folder, known)


def known_episodes(known: Sequence[Episode], folder: Path) -> Meta:
    return tables.write_episodes(folder, known)


def episodes(source: Path, folder: Path) -> Meta:
    return tables.write_episodes(folder, checked_episodes(stream_json_items(source), source))


def imported_views(
    source: Path, columns: tuple[int, int] | None, scratch: Path
) -> dict[str, SpooledViews]:
    return spool_views(read_view_file(source), columns, scratch)


def imported_detections(
    source: Path, graphs: Mapping[str, Path], examined_all: bool, scratch: Path
) -> dict[str, SpooledDetections]:
    viewpoints = {
        scan: set(tables.read_table(folder, "viewpoints", ["viewpoint"])["viewpoint"].to_pylist())
        for scan, folder in graphs.items()
    }
    return spool_detections(source, viewpoints, examined_all, scratch)


def facts(source: Path, labels: Sequence[str], keep: int, folder: Path) -> Meta:
    found = top_facts(source, labels, keep)
    tables.write_rows(folder, "facts", (fact._asdict() for fact in found))
    without = sorted(set(labels) - {fact.label for fact in found})
    return {"facts": len(found), "keep": keep, "labels": len(labels), "without_facts": without}


def vectors(source: Path, facts_folder: Path, folder: Path) -> Meta:
    words = set()
    for fact in tables.read_table(facts_folder, "facts").to_pylist():
        words |= {entity_word(fact["concept"]), entity_word(fact["entity"])}
        words.update(relation_words(fact["relation"]))
    return _write_vectors(source, words, folder)


def instruction_words(source: Path, episodes_folder: Path, folder: Path) -> Meta:
    texts = {
        text for episode in tables.load_episodes(episodes_folder) for text in episode.instructions
    }
    return _write_vectors(source, {token for text in texts for token in tokenize(text)}, folder)


def _write_vectors(source: Path, words: set[str], folder: Path) -> Meta:
    found = read_vectors(source, words)
    if words and not found:
        raise WaywordError(
            f"{source} has no vector for any of the {len(words):,} words needed, such as "
            f"{listing(sorted(words), 5)}. Use English GloVe vectors."
        )
    names = sorted(found)
    tables.write_columns(folder, "vectors", word=names, vector=[found[name] for name in names])
    return {"words": len(words), "without_vectors": sorted(words - found.keys())}


def subinstructions(episodes_folder: Path, parser_name: ParserName, folder: Path) -> Meta:
    items = [
        (episode.path_id, number, text)
        for episode in tables.load_episodes(episodes_folder)
        for number, text in enumerate(episode.instructions)
    ]
    with closing(open_parser(parser_name)) as parser:
        spans = subinstruction_spans([text for _, _, text in items], parser)
    rows = (
        {"path_id": path_id, "instruction": number, "spans": found}
        for (path_id, number, _), found in zip(items, spans, strict=True)
    )
    tables.write_rows(folder, "subinstructions", rows)
    return {"parser": parser_name, "instructions": len(items), "chunks": sum(map(len, spans))}
