"""Commands that make a paper's tables and pictures."""

import logging
from collections.abc import Callable, Sequence
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from wayword.features.support.errors import WaywordError, listing
from wayword.workflows.commands.options import (
    SCORES,
    WORK,
    Json,
    Location,
    Metrics,
    Replace,
    Scores,
    TableFormat,
    Work,
    place_option,
)
from wayword.workflows.commands.queries import Subset
from wayword.workflows.outputs import writing
from wayword.workflows.tabular import Format

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from wayword.scoring.storage.tables import Scoring
    from wayword.workflows.figures.falls import Fall

log = logging.getLogger(__name__)

_PICTURES = (".pdf", ".png", ".svg")


class Spread(StrEnum):
    """What stands after the mean of several seeds."""

    interval = "interval"
    sd = "sd"


SpreadOption = Annotated[
    Spread, Option(case_sensitive=False, help="Over seeds: a 95% interval, or the sd.")
]
Runs = Annotated[
    list[str] | None, Argument(help="Runs, groups of seeds or patterns. All by default.")
]
Splits = Annotated[list[str] | None, Option(help="Show only this split. Repeatable.")]
Renames = Annotated[
    list[str] | None, Option(metavar="OLD=NEW", help="Show a run under another name. Repeatable.")
]
Picture = Annotated[Location, place_option(help="Ends in .pdf, .svg or .png.")]
FallsPicture = Annotated[
    Location | None, place_option(help="Also draw the falls, as .pdf, .svg or .png.")
]


def _active(scores: Path, splits: Sequence[str] | None) -> list["Scoring"]:
    from wayword.scoring.storage.cache_entries import read_active

    if scorings := [s for s in read_active(scores) if not splits or s.split in splits]:
        return scorings
    where = f" of {listing(splits)}" if splits else ""
    raise WaywordError(f"{scores} holds no scores{where}.")


def _in_typed_order(metrics: str | None) -> list[str]:
    from wayword.scoring.metrics.interface import metric_names
    from wayword.workflows.figures.results_table import COST

    typed = [name.strip() for name in (metrics or "").split(",") if name.strip()]
    each = ([COST] if name.lower() == COST else metric_names(name) for name in typed)
    return [*dict.fromkeys(name for names in each for name in names)]


def check_picture(out: Path) -> None:
    if out.suffix.lower() not in _PICTURES:
        raise WaywordError(f"{out} must end in one of {listing(_PICTURES)}.")


def save_picture(
    figure: "Figure", out: Path, command: str, inputs: Sequence[Path], replace: bool
) -> None:
    from matplotlib import rc_context

    from wayword.features.support.files import publishing

    # Conferences refuse Type 3 fonts, which are matplotlib's default.
    with (
        writing(out, command, inputs, replace),
        publishing(out) as temporary,
        rc_context({"pdf.fonttype": 42}),
    ):
        figure.savefig(temporary, format=out.suffix[1:].lower(), dpi=150)


def _new_names(labels: Sequence[str], renames: Sequence[str] | None) -> dict[str, str]:
    """Return what each label is to be shown as."""
    found = dict(zip(labels, labels, strict=True))
    for text in renames or ():
        # A sweep's names hold equals signs of their own.
        old = max((label for label in labels if text.startswith(f"{label}=")), key=len, default="")
        if not old or not (new := text[len(old) + 1 :].strip()):
            raise WaywordError(
                f"--rename takes OLD=NEW, not {text!r}. The names are: {listing(found, 30)}."
            )
        found[old] = new
    return found


def _left_out(scorings: Sequence["Scoring"], shown: Sequence["Scoring"]) -> str:
    files = {scoring.file for scoring in shown}
    hidden, notes = [s for s in scorings if s.file not in files], []
    if labels := sorted({s.run for s in hidden if not s.perturbation}):
        notes.append(
            f"These earlier or partial results are left out unless named: {listing(labels)}."
        )
    if any(s.perturbation for s in hidden):
        notes.append("Perturbed results are left out. `wayword falls` shows them.")
    return " ".join(notes)


def table(
    runs: Runs = None,
    scores: Scores = SCORES,
    split: Splits = None,
    metrics: Metrics = None,
    subset: Subset = None,
    spread: SpreadOption = Spread.interval,
    rename: Renames = None,
    quoted: Annotated[
        Location | None, place_option(help="Published figures: system, split and the metrics.")
    ] = None,
    style: TableFormat = Format.text,
) -> None:
    """Print a paper's table: a row for each system, with means over its seeds."""
    from wayword.scoring.storage.on_subsets import on_subset
    from wayword.workflows.figures.quoted import add_quoted
    from wayword.workflows.figures.results_table import COST, arrange, chosen, side_by_side
    from wayword.workflows.figures.table_formats import draw_table

    scorings = _active(scores, split)
    wanted = chosen(scorings, runs or ())
    note = "" if runs else _left_out(scorings, wanted[""])
    if subset:
        wanted = dict(zip(wanted, on_subset(list(wanted.values()), subset), strict=True))
    tables = arrange(wanted, scorings)
    rows = [row for t in tables for row in t.rows]
    labels = _new_names([row.label for row in rows], rename)
    for row in rows:
        row.label = labels[row.label]
    if quoted:
        add_quoted(tables, quoted, split or ())
    names = _in_typed_order(metrics)
    drawn = [
        text for t in side_by_side(tables) if (text := draw_table(t, names, style, spread.value))
    ]
    if COST in names and not any(name == COST for t in tables for _, name in t.columns(names)):
        log.warning("No run has a known cost. An LLM agent needs prompt_price and reply_price.")
    if not drawn:
        raise WaywordError(f"None of these runs has {metrics}. Score them with it.")
    if len(drawn) > 1 and style is Format.csv:
        raise WaywordError(
            f"These runs make {len(drawn)} tables, since they are of different kinds or have "
            "different signatures, and a CSV file holds one. Name the runs of one of them."
        )
    print(f"[{', '.join(drawn)}]" if style is Format.json else "\n\n".join(drawn))
    if note and style is Format.text:
        print(note)
    elif note:
        log.info("%s", note)


def draw_falls(found: Sequence["Fall"], out: Path, replace: bool) -> None:
    from wayword.workflows.figures.fall_plot import falls_figure

    save_picture(falls_figure(found), out, "falls", [], replace)


def falls(
    runs: Runs = None,
    scores: Scores = SCORES,
    split: Splits = None,
    metrics: Metrics = None,
    plot: FallsPicture = None,
    style: TableFormat = Format.text,
    as_json: Json = False,
    replace: Replace = False,
) -> None:
    """Print how far each system falls under each perturbation, with paired 95% intervals."""
    from wayword.scoring.storage.names import named
    from wayword.workflows.figures.falls import falls_of, falls_table

    if plot:
        check_picture(plot)
    scorings = _active(scores, None)
    if runs:
        names = {scoring.name for name in runs for scoring in named(name, scorings)}
        scorings = [scoring for scoring in scorings if scoring.name in names]
    if not (found := falls_of(scorings, _in_typed_order(metrics), split or ())):
        raise WaywordError(
            f"{scores} has no such perturbed result beside its plain one. Make both with `wayword "
            "evaluate --perturb all`, or with evaluate.perturb in a recipe."
        )
    print(falls_table(found, Format.json if as_json else style))
    if plot:
        draw_falls(found, plot, replace)


def plot(
    out: Picture,
    names: Annotated[
        list[str] | None,
        Argument(metavar="[RUN] ITEM", help="Scored runs joined by commas, and an id like 4332_0."),
    ] = None,
    dataset: Annotated[
        Location | None, place_option(help="A split's file. Any RUN is then a file of routes.")
    ] = None,
    scan: Annotated[str | None, Option(help="The scan of --path.")] = None,
    path: Annotated[str | None, Option(help="Draw these viewpoints, joined by commas.")] = None,
    heading: Annotated[float | None, Option(help="The first one of --path, in radians.")] = None,
    scores: Scores = SCORES,
    graphs: Annotated[Location, place_option(help="The folder of connectivity files.")] = Path(
        "data/connectivity"
    ),
    split: Annotated[str | None, Option(help="Needed if several have that item.")] = None,
    images: Annotated[
        Location | None, place_option(help="Skyboxes. By default, any in scans beside the graphs.")
    ] = None,
    captions: Annotated[
        Location | None, place_option(help="By default, any in captions beside the graphs.")
    ] = None,
    steps: Annotated[bool, Option(help="Add each step's view and caption, if any.")] = True,
    rename: Renames = None,
    replace: Replace = False,
) -> None:
    """Draw an item's routes from above, floor by floor, or any path of viewpoints."""
    from wayword.workflows.figures.route_plot import plot_path, plot_routes

    check_picture(out)
    draw: Callable[..., Figure]
    if names and len(names) in (2, 1 if dataset else 2) and (scan, path, heading) == (None,) * 3:
        runs = [name.strip() for joined in names[:-1] for name in joined.split(",")]
        labels = _new_names(runs, rename)
        draw = partial(
            plot_routes, runs, names[-1], scores=scores, split=split, labels=labels, dataset=dataset
        )
    elif scan and path and not (names or dataset or split or rename):
        draw = partial(plot_path, scan, path.replace(",", " ").split(), heading)
    else:
        raise WaywordError(
            "Give RUN ITEM, or [FILE] ITEM with --dataset, or only --scan and --path."
        )
    beside = {
        "images": images or graphs.parent / "scans",
        "captions": captions or graphs.parent / "captions",
    }
    named = {"images": images, "captions": captions}
    shown: dict[str, Any] = {k: f for k, f in beside.items() if steps and (named[k] or f.is_dir())}
    draw = partial(draw, graphs=graphs)
    try:
        figure = draw(**shown)
    except WaywordError as error:
        # A folder that was only found beside the graphs may lack this scan.
        figure = draw(**{key: folder for key, folder in shown.items() if named[key]})
        log.warning("The steps are left out. %s", error)
    save_picture(figure, out, "plot", [graphs, dataset] if dataset else [graphs], replace)
    print(out)


def plot_curves(
    out: Picture,
    runs: Runs = None,
    work: Work = WORK,
    values: Annotated[
        str | None, Option(help="Logged names joined by commas, such as loss,sr. All by default.")
    ] = None,
    log_scale: Annotated[bool, Option("--log", help="Draw the values on a log scale.")] = False,
    replace: Replace = False,
) -> None:
    """Draw training curves: a line for each system, in a band that spans its seeds."""
    from wayword.workflows.figures.curve_plot import curves_figure

    check_picture(out)
    names = [name.strip().lower() for name in (values or "").split(",") if name.strip()]
    save_picture(curves_figure(work, runs or (), names, log_scale), out, "plot-curves", [], replace)
    print(out)


def plot_sweep(
    key: Annotated[str, Argument(help="The setting that was varied, such as speaker.dropout.")],
    out: Picture,
    runs: Runs = None,
    scores: Scores = SCORES,
    split: Splits = None,
    metrics: Metrics = None,
    spread: SpreadOption = Spread.interval,
    rename: Renames = None,
    replace: Replace = False,
) -> None:
    """Draw each metric against a setting, with error bars."""
    from wayword.workflows.figures.results_table import arrange, chosen
    from wayword.workflows.figures.sweep_plot import sweep_figure

    check_picture(out)
    scorings = _active(scores, split)
    tables = arrange(chosen(scorings, runs or ()), scorings)
    renamed = partial(_new_names, renames=rename)
    figure = sweep_figure(tables, key, _in_typed_order(metrics), spread.value, renamed)
    save_picture(figure, out, "plot-sweep", [], replace)
    print(out)
