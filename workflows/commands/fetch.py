"""The command that downloads the public inputs."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, confirm

from wayword.features.support.errors import WaywordError
from wayword.workflows.commands.options import DATA, Json, Sets
from wayword.workflows.tabular import Format, render, to_json


def _agree(terms: str, accepted: bool) -> None:
    print(terms, file=sys.stderr)
    if not accepted and not (sys.stdin.isatty() and confirm("Do you accept them?", err=True)):
        raise WaywordError("Nothing was fetched. If you accept the terms, add --accept-terms.")


def fetch(
    recipe: Annotated[
        str | None,
        Argument(help="Fetch only what this recipe names. By default, all R2R's inputs."),
    ] = None,
    data: Annotated[str, Option("--data", metavar="PATH", help="The folder to fill.")] = str(DATA),
    only: Annotated[
        str | None,
        Option(
            help="Joined by commas: episodes, graphs, classes, fgr2r, captions, features, "
            "conceptnet, glove, reverie, reverie-2022, cvdn, rxr, r2r-ce, hear, streets, "
            "map2seq, touchdown."
        ),
    ] = None,
    sets: Sets = None,
    accept_terms: Annotated[
        bool, Option("--accept-terms", help="Accept the Matterport3D terms without being asked.")
    ] = False,
    mirror: Annotated[
        str | None,
        Option(envvar="WAYWORD_DATA_MIRROR", metavar="URL", help="A served copy of a data folder."),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Say what is missing, and download nothing.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Download the public inputs, and say where to get a recipe's others."""
    from wayword.features.support.locations import locate
    from wayword.pipelines.sources import how_to_get, named_paths
    from wayword.workflows.fetch import catalogue, folder
    from wayword.workflows.recipe_files import load_recipe
    from wayword.workflows.run.benchmarks import public_sources

    if "://" in data:
        raise WaywordError("fetch fills a local folder. Name one with --data, and copy it later.")
    if mirror is not None:
        folder.check_mirror(mirror)
    if sets and not recipe:
        raise WaywordError("--set changes a recipe. Name one.")
    files = catalogue.public_files()
    sources, scans = {}, None
    if recipe:
        loaded = load_recipe(recipe, sets or ())
        judging = {f"evaluate.{key}": name for key, name in loaded.evaluate.files.items()}
        further = public_sources(loaded.evaluate.on, loaded.evaluate.splits)
        judging |= {f"evaluate.on.{number}": name for number, name in enumerate(further)}
        sources, scans = named_paths(loaded) | judging, loaded.graphs.scans
    others = {
        name: how_to_get(key, name)
        for key, name in sources.items()
        if only is None
        and not catalogue.supplying(files, name)
        and not locate(name, Path(data)).exists()
    }
    if only is not None:
        files = catalogue.of_inputs(files, [name.strip() for name in only.split(",")])
    if recipe:
        files = catalogue.named_in(files, sources)
    elif only is None:
        files = [file for file in files if file.input not in catalogue.OTHER_BENCHMARKS]
    if only is not None and not files:
        raise WaywordError(f"{recipe} names none of these public files. See docs/store.md.")
    found = folder.survey(catalogue.of_scans(files, scans), Path(data))
    if found.missing and not dry_run:
        if any(file.under_terms for file in found.missing):
            _agree(catalogue.TERMS, accept_terms)
        folder.fetch_missing(found, mirror)
    if not dry_run:
        folder.list_scans(files, Path(data))
    found.errors += [
        f"{locate(name, Path(data))} is missing, and fetch cannot supply it. {hint}"
        for name, hint in others.items()
    ]
    if as_json:
        missing = {file.path: file.url for file in found.missing}
        shown = {"inputs": found.counts, "missing": missing, "elsewhere": others}
        print(to_json(shown | {"errors": found.errors}))
    elif files:
        rows = [[name, *counts.values()] for name, counts in found.counts.items()]
        print(render(["input", *folder.STATES], rows, Format.text))
    if found.errors:
        raise WaywordError("\n  ".join(["Some files are not in place.", *found.errors]))
