"""The text metrics of candidates against one split's references."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np

from wayword.features.errors import UnavailableError, WaywordError, listing
from wayword.features.files import fingerprint
from wayword.features.navgraph import GraphFolder
from wayword.scoring.directions import Lexicon, Phrase, best_reference, in_order
from wayword.scoring.inputs.predictions import Predictions
from wayword.scoring.inputs.references import References
from wayword.scoring.meteor import meteor, meteor_statistics
from wayword.scoring.metrics import BLEU, SPICE
from wayword.scoring.ngrams import bleu, ngram_scores, rouge_l
from wayword.scoring.protocols import Protocol, prepare
from wayword.scoring.signatures import TURNS
from wayword.scoring.spice.matching import spice_scores
from wayword.scoring.spice.parser import PARSER, SpiceParser
from wayword.scoring.turns import Turn, heading_changes, match_turns, route_turns, turn_accuracy

Columns = dict[str, Any]


def _phrase_rows(
    phrases: list[Phrase], matched: Collection[int], marks: list[bool | None] | None
) -> list[Any]:
    return [
        (*phrase, i in matched, marks[i] if marks else None) for i, phrase in enumerate(phrases)
    ]


class TextScorer:
    def __init__(
        self,
        references: References,
        protocol: Protocol,
        lexicon: Lexicon,
        graphs: GraphFolder | None,
    ) -> None:
        if bare := [path for path, texts in references.texts.items() if not texts]:
            raise WaywordError(f"{references.file} has no reference for paths {listing(bare)}.")
        self.references, self.protocol, self.lexicon, self.graphs = (
            references,
            protocol,
            lexicon,
            graphs,
        )
        self.spice = SpiceParser()
        flat = iter(prepare([t for texts in references.texts.values() for t in texts], protocol))
        self._tokenised = {
            path: [next(flat) for _ in texts] for path, texts in references.texts.items()
        }

    @cached_property
    def inapplicable(self) -> dict[str, str]:
        """Metrics that these references cannot give, each with the reason."""
        file, found = self.references.file, {}
        if not self.references.in_english:
            english = [*SPICE, "meteor", *["turn_accuracy"] * (not self.lexicon.is_own)]
            found = dict.fromkeys(english, f"They are for English, and {file} is not.")
        first, *others = (set(texts) for texts in self._tokenised.values())
        if all(texts == first for texts in others):
            found["cider"] = (
                "It weighs each n-gram by how few paths have it, so it needs two paths with "
                f"different references, and {file} has none."
            )
        return found

    @cached_property
    def _text_signature(self) -> str:
        refs = fingerprint(self._tokenised)[:12]
        return f"protocol:{self.protocol}|parser:{PARSER}|lexicon:{self.lexicon.name}|refs:{refs}"

    @cached_property
    def _walks(self) -> dict[str, tuple[float, list[Turn]]]:
        """The metres and the turns of each path that the dataset shows."""
        found = {}
        for path, episode in self.references.episodes.items():
            if self.graphs is not None and len(episode.path) > 1:
                graph = self.graphs[episode.scan]
                metres = graph.length(graph.walk(episode.path, f"Path {path}"))
                found[path] = metres, route_turns(heading_changes(episode, graph))
        return found

    @cached_property
    def _turn_signature(self) -> str:
        turns = {path: [t.directions for t in found] for path, (_, found) in self._walks.items()}
        return f"|{TURNS}{fingerprint(turns)[:12]}"

    def signature(self, columns: Columns) -> str:
        """Name all that the metrics read. Only ``turn_accuracy`` reads the routes."""
        judged = "turn_accuracy" in columns
        return self._text_signature + (self._turn_signature if judged else "")

    def remarks(self, columns: Columns) -> list[str]:
        pairs = zip(columns["tokens"], columns["path_id"], strict=True)
        copies = sum(text in self._tokenised[path] for text, path in pairs)
        said = f"{copies:,} of {len(columns['tokens']):,} candidates equal{'s' * (copies == 1)}"
        return [f"{said} a reference."] * bool(copies)

    def _directions(self, tokens: list[str], paths: list[str], judge_turns: bool) -> Columns:
        theirs = {p: [self.lexicon.find(text) for text in self._tokenised[p]] for p in set(paths)}
        lengths = {path: metres for path, (metres, _) in self._walks.items()}
        turns = {path: found for path, (_, found) in self._walks.items()}
        columns: Columns = {"candidate_phrases": [], "reference_phrases": [], "counts": []}
        accuracies = []
        for text, path in zip(tokens, paths, strict=True):
            said = self.lexicon.find(text)
            best = theirs[path][best_reference(said, theirs[path])]
            slots = in_order([p.direction for p in said], [(p.direction,) for p in best])
            pairs = {i: slot for i, slot in enumerate(slots) if slot is not None}
            marks = match_turns(said, turns[path]) if judge_turns and path in turns else None
            columns["candidate_phrases"].append(_phrase_rows(said, pairs, marks))
            columns["reference_phrases"].append(_phrase_rows(best, pairs.values(), None))
            columns["counts"].append((len(said), len(best), len(pairs)))
            accuracies.append(turn_accuracy(marks or ()))
        if turns:
            columns["path_length"] = [lengths.get(path) for path in paths]
        if judge_turns:
            columns |= {"turn_accuracy": accuracies, "turns": [turns.get(path) for path in paths]}
        return columns

    def _spice(self, tokens: list[str], items: Mapping[str, str], counts: list[Any]) -> Columns:
        used = {path: i for i, path in enumerate(dict.fromkeys(items.values()))}
        graphs = self.spice.graphs(
            [*([text] for text in tokens), *(self._tokenised[path] for path in used)],
            [*(f"the prediction {i}" for i in items), *(f"a reference of path {p}" for p in used)],
        )
        paths = np.array([used[path] for path in items.values()])
        count = len(tokens)
        scores = spice_scores(
            graphs[:count], paths, graphs[count:], self.spice.synsets, np.array(counts)
        )
        tuples = {
            "candidate_tuples": scores.candidate_tuples,
            "reference_tuples": scores.reference_tuples,
        }
        return scores.metrics | tuples

    def _meteor(self, tokens: list[str], paths: list[str]) -> Columns:
        statistics = meteor_statistics(tokens, [self._tokenised[path] for path in paths])
        return {"meteor": meteor(statistics), "meteor_statistics": statistics}

    def _ngrams(self, tokens: list[str], paths: list[str]) -> Columns:
        index = {path: i for i, path in enumerate(self._tokenised)}
        scores = ngram_scores(
            tokens, [index[path] for path in paths], list(self._tokenised.values())
        )
        columns = {name: bleu(scores.bleu_statistics, order) for order, name in enumerate(BLEU, 1)}
        return columns | {"cider": scores.cider, "bleu_statistics": scores.bleu_statistics}

    def score(
        self, predictions: Predictions, items: Mapping[str, str], wanted: Collection[str]
    ) -> tuple[Columns, dict[str, str]]:
        """Return columns for ``items`` (id to path), and the metrics whose tool is missing."""
        paths, texts = list(items.values()), predictions.texts
        tokens = prepare([texts[item] for item in items], self.protocol)
        share = Counter(paths)
        columns = self._directions(tokens, paths, "turn_accuracy" in wanted)
        columns |= {
            "weight": [1 / share[path] for path in paths],
            "text": [texts[item] for item in items],
            "tokens": tokens,
            "reference_texts": [self.references.texts[path] for path in paths],
        }
        skipped: dict[str, str] = {}

        def attempt(names: Collection[str], work: Callable[[], Columns]) -> None:
            try:
                if any(name in wanted for name in names):
                    columns.update(work())
            except UnavailableError as error:
                skipped.update((name, str(error)) for name in names if name in wanted)

        # METEOR's start-up, which is most of its time, overlaps SPICE's.
        with ThreadPoolExecutor(1) as pool:
            aligning = pool.submit(attempt, ["meteor"], lambda: self._meteor(tokens, paths))
            attempt(SPICE, lambda: self._spice(tokens, items, columns["counts"]))
            attempt([*BLEU, "cider"], lambda: self._ngrams(tokens, paths))
            if "rouge_l" in wanted:
                columns["rouge_l"] = [
                    rouge_l(t, self._tokenised[p]) for t, p in zip(tokens, paths, strict=True)
                ]
            aligning.result()
        unwanted = {*SPICE, *BLEU, "cider"} - set(wanted)
        return {name: values for name, values in columns.items() if name not in unwanted}, skipped
