"""The command that checks and times training on a GPU."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from typer import Argument, Exit, Option

from wayword.workflows.commands.options import Json
from wayword.workflows.extras import require
from wayword.workflows.tabular import Format, render, to_json


def _timing_cells(row: dict[str, Any]) -> list[str]:
    cells = [row["model"], "yes" if row["graphs"] else "no"]
    if "failure" in row:
        return [*cells, "", "", "", row["failure"]]
    busy = "" if row["busy"] is None else f"{row['busy']:.0%}"
    memory = "" if row["gigabytes"] is None else f"{row['gigabytes']:.1f}"
    whole = f"{row['run_minutes']:.1f} min for {row['iterations']:,} iterations"
    return [*cells, f"{row['milliseconds']:.1f}", busy, memory, whole]


def gpu(
    models: Annotated[list[str] | None, Argument(help="Such as map. All by default.")] = None,
    device: Annotated[str, Option(help="cuda or cuda:N. With cpu, graphs are left out.")] = "cuda",
    houses: Annotated[int, Option(min=1, max=1000, help="Scans to generate. R2R has 61.")] = 61,
    seconds: Annotated[float, Option(min=0, help="How long each timing lasts.")] = 8,
    as_json: Json = False,
) -> None:
    """Check each model's training on a GPU, and time it with and without CUDA graphs.

    It generates its own scans, so it needs no data, Java, Beam or network.
    """
    require("training")
    import torch

    from wayword.features.support.devices import choose_hardware
    from wayword.workflows.gpu.trial import packaged_models, run_checks, run_timings

    chosen = choose_hardware(device).device
    name = torch.cuda.get_device_name(chosen) if chosen.type == "cuda" else "the CPU"
    found = packaged_models(models or (), str(chosen))
    with TemporaryDirectory(prefix="wayword-") as scratch:
        checks = list(run_checks([model for model, _ in found], Path(scratch)))
        timings = list(run_timings(found, Path(scratch), houses, seconds))
    if as_json:
        print(to_json({"device": name, "checks": checks, "timings": timings}))
    else:
        outcomes = [[row["model"], row["check"], row["failure"] or "passed"] for row in checks]
        print(render(["model", "check", "outcome"], outcomes, Format.text), end="\n\n")
        columns = ["model", "graphs", "ms each", "GPU busy", "GB", "its recipe, at that pace"]
        print(render(columns, [_timing_cells(row) for row in timings], Format.text))
        print(f"\nOn {name}, with torch {torch.__version__}, in {houses} generated scans.")
    if any(row.get("failure") for row in checks + timings):
        raise Exit(1)
