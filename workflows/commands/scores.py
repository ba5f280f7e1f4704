"""Commands that score predictions and export them. They need no store, torch or Beam."""

import json
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from wayword.features.support.errors import WaywordError
from wayword.workflows.commands.options import (
    SCORES,
    CheckpointWork,
    Dataset,
    Device,
    Json,
    Location,
    Metrics,
    Objects,
    OtherRecipe,
    Replace,
    Rule,
    Scores,
    Sets,
    model_option,
    place_argument,
    place_option,
)
from wayword.workflows.outputs import writing
from wayword.workflows.tabular import to_json

IdColumn = Annotated[
    str | None, Option(help="The id's column or field, if it has an unusual name.")
]
TextColumn = Annotated[
    str | None,
    Option("--field", "--text-column", help="The column or field of the instructions or routes."),
]
Vocab = Annotated[Location | None, place_option(help="One word a line, for token ids.")]
Verbatim = Annotated[bool, Option("--verbatim", help="Take texts as they are, with any markup.")]
BenchmarkName = Annotated[
    str | None,
    Option("--benchmark", help="Whose rules apply, if in doubt: a name or module:Class."),
]


class Protocol(StrEnum):
    r2r = "r2r"
    coco = "coco"


def _refuse_unused(options: Mapping[str, object], why: str) -> None:
    for name in (name for name, given in options.items() if given):
        raise WaywordError(f"--{name} {why}. Leave it out.")


def _graphs_in(data: Path | None, sources: Mapping[str, Any]) -> Path:
    """Return the connectivity files that a model with these sources reads in a data folder."""
    folder = data and data / str(sources.get("graphs", {}).get("folder", "connectivity"))
    if not (folder and folder.is_dir()):
        raise WaywordError("A follower's routes need the navigation graphs. Give --graphs.")
    return folder


def score(
    file: Annotated[Location, place_argument(help="Instructions or routes: a file or a folder.")],
    dataset: Dataset,
    graphs: Annotated[
        Location | None, place_option(help="Connectivity files, for routes and turn_accuracy.")
    ] = None,
    metrics: Metrics = None,
    name: Annotated[str | None, Option(help="The run's name. By default, the file's.")] = None,
    scores: Scores = SCORES,
    save: Annotated[bool, Option(help="Record the result in the folder of scores.")] = True,
    protocol: Annotated[
        Protocol, Option(case_sensitive=False, help="How texts are tokenised.")
    ] = Protocol.r2r,
    lexicon: Annotated[
        str, Option(help="Direction phrases: r2r, urbanwalk or a TOML file.")
    ] = "r2r",
    split: Annotated[
        str | None, Option(help="The split's name. By default, from the dataset's.")
    ] = None,
    partial: Annotated[bool, Option("--partial", help="Allow missing predictions.")] = False,
    trace: Annotated[
        Location | None,
        place_option(help="A policy's decisions or an LLM transcript, for SQL."),
    ] = None,
    subset: Annotated[
        Location | None, place_option(help="Score only these: a dataset's file, or a list of ids.")
    ] = None,
    benchmark: BenchmarkName = None,
    rule: Rule = None,
    objects: Objects = None,
    object_positions: Annotated[
        Location | None, place_option(help="objpos.json, for REVERIE's 2022 release.")
    ] = None,
    ground_truth: Annotated[
        Location | None, place_option(help="The split's _gt file, for R2R-CE and RxR-CE.")
    ] = None,
    vocab: Vocab = None,
    id_column: IdColumn = None,
    text_column: TextColumn = None,
    verbatim: Verbatim = False,
    checker: Annotated[
        Location | None,
        model_option(help="A hallucination detector, for faithfulness. It needs torch."),
    ] = None,
    follower: Annotated[
        list[Location] | None,
        model_option(help="A trained policy. It follows the texts, and its routes are scored."),
    ] = None,
    data: Annotated[
        Location | None, place_option(help="Sources for that model to read, in place of a store.")
    ] = None,
    recipe: OtherRecipe = None,
    work: CheckpointWork = None,
    sets: Sets = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Score a file of predictions against a split."""
    from wayword.features.splits import plain_name
    from wayword.scoring import ReadOptions, Scorer, publish
    from wayword.scoring.storage.traces import attach_traces
    from wayword.workflows.summaries import result_summary

    if name is None:
        name = f"{plain_name(file)}-followed" if follower else plain_name(file)
    of_a_model = {
        "data": data,
        "work": work,
        "recipe": recipe,
        "set": sets,
        "device": device != "auto",
    }
    of_texts = {
        "checker": checker,
        "trace": trace,
        "protocol": protocol != "r2r",
        "lexicon": lexicon != "r2r",
    }
    if follower:
        _refuse_unused(of_texts, "has no effect on the routes of --follower")
    elif not checker:
        _refuse_unused(of_a_model, "is for the model of --checker or --follower")
    checking = following = None
    if checker or follower:
        from wayword.training.checker.settings import CheckerSettings
        from wayword.training.policy.settings import BasePolicySettings
        from wayword.workflows.model_source import ModelSource

        store = data, work, recipe, sets or (), device
        if checker:
            checking = ModelSource([checker], CheckerSettings, *store).for_dataset(dataset)
        else:
            following = ModelSource(follower or (), BasePolicySettings, *store)
            graphs = graphs or _graphs_in(data, following.sources() if data else {})
    with Scorer(
        dataset,
        graphs=graphs,
        metrics=metrics,
        protocol=protocol.value,
        lexicon=lexicon,
        split=split,
        benchmark=benchmark,
        subset=subset,
        rule=rule,
        objects=objects,
        object_positions=object_positions,
        ground_truth=ground_truth,
        checker=checking,
    ) as scorer:
        options = ReadOptions(id_column, text_column, vocab, verbatim)
        if following:
            told = scorer.following(file, partial=partial, options=options)
            results = [following.score_by_following(told)]
        else:
            results = scorer.by_language(file, partial=partial, options=options)
    results = [attach_traces(result, trace) if trace else result for result in results]
    labels = [name] * len(results)
    try:
        for number, result in enumerate(results):
            if save and result.metrics:
                labels[number] = publish(result, name, scores, {"file": str(file.absolute())})
    finally:  # a folder that cannot be written must not cost the result
        shown = [
            result.to_json() | {"run": run} for result, run in zip(results, labels, strict=True)
        ]
        if as_json:
            print(to_json(shown[0] if len(shown) == 1 else {"languages": shown}))
        else:
            print(*map(result_summary, results, labels), sep="\n\n")
    if metrics and any(result.skipped for result in results):
        raise Exit(1)


def export(
    file: Annotated[Location, place_argument(help="Routes, in any accepted layout.")],
    dataset: Dataset,
    out: Annotated[Location, place_option(help="The submission file to write.")],
    graphs: Annotated[
        Location | None, place_option(help="Connectivity files, unless routes are continuous.")
    ] = None,
    benchmark: BenchmarkName = None,
    id_column: IdColumn = None,
    text_column: TextColumn = None,
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """Check routes as the leaderboard does, and write them as a submission."""
    from wayword.features.support.files import publishing
    from wayword.scoring import ReadOptions, Scorer

    scorer = Scorer(dataset, graphs=graphs, benchmark=benchmark)
    entries = scorer.submission(file, options=ReadOptions(id_column, text_column))
    with writing(out, "export", [file, dataset, graphs], replace), publishing(out) as temporary:
        lines = entries if scorer.submits_lines else [entries]
        temporary.write_text("".join(f"{json.dumps(line)}\n" for line in lines), encoding="utf-8")
    print(to_json({"submission": out, "items": len(entries)}) if as_json else out)
