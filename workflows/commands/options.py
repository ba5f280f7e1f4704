"""Options that several commands share."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from wayword.features.support.locations import reach
from wayword.training.engine.packs import find_model
from wayword.workflows.tabular import Format

DATA, WORK, SCORES = Path("data"), Path("work"), Path("work/scores")

if TYPE_CHECKING:
    Location = Path
else:
    # Typer would turn whatever is annotated as a Path into a local one.
    Location = object

place_option = partial(Option, parser=reach, metavar="PATH")
place_argument = partial(Argument, parser=reach)

model_option = partial(Option, parser=find_model, metavar="MODEL")
model_argument = partial(Argument, parser=find_model)

Model = Annotated[
    Location, model_argument(help="A checkpoint, a packed model's folder, or hf://owner/name.")
]
Policies = Annotated[
    list[Location], model_argument(help="A policy's checkpoint or packed model, or two kinds.")
]
RecipeName = Annotated[
    str, Argument(metavar="RECIPE", help="A TOML file, or a packaged recipe's name.")
]
Data = Annotated[Location, place_option("--data", help="The root of the recipe's sources.")]
Work = Annotated[Location, place_option("--work", help="Holds store/, runs/ and scores/.")]
Sets = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a recipe's key.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON value.")]
Scores = Annotated[Location, place_option("--scores", help="The folder of scores.")]
Dataset = Annotated[
    Location, place_option("--dataset", help="The split's references, such as R2R_val_unseen.json.")
]
Device = Annotated[str, Option("--device", help="auto, cpu, cuda or cuda:N.")]
TableFormat = Annotated[
    Format, Option("--format", case_sensitive=False, help="How to print the table.")
]
Metrics = Annotated[str | None, Option("--metrics", help="Names joined by commas. All by default.")]
Split = Annotated[str, Option("--split", help="A split of the store.")]
OtherRecipe = Annotated[
    str | None, Option("--recipe", help="Read this recipe's store, not the one trained on.")
]
CheckpointWork = Annotated[
    Location | None,
    place_option("--work", help="By default, the folder that holds the checkpoint."),
]
Replace = Annotated[bool, Option("--replace", help="Overwrite the file if it exists.")]
Rule = Annotated[
    str | None, Option(help="Another definition of the benchmark's metrics, such as duet or hamt.")
]
Objects = Annotated[
    Location | None, place_option(help="REVERIE's BBox folder, an archive of it, or BBoxes.json.")
]
