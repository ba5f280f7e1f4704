"""Verdicts as `wayword check` prints them, each as soon as it is known."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from wayword.scoring.verdicts import Verdict
from wayword.workflows.tabular import to_json


@dataclass
class Tally:
    """What is kept of a file's verdicts, which may be millions."""

    passed: bytearray = field(default_factory=bytearray)
    faithfulness: float = 0
    """Their sum."""
    spans: int = 0

    def add(self, verdict: Verdict, passed: bool) -> None:
        self.passed.append(passed)
        self.faithfulness += verdict.faithfulness
        self.spans += len(verdict.spans)


def passes(verdict: Verdict, least: float | None) -> bool:
    """Ask for a faithfulness of at least ``least``, or with none for no flag at all."""
    if least is not None:
        return verdict.faithfulness >= least
    return not (verdict.spans or verdict.stops_short)


def marked(verdict: Verdict) -> str:
    """Return the tokens with flagged spans in brackets, as in ``[turn left -> turn right]``."""
    words = list(verdict.tokens)
    for span in reversed(verdict.spans):
        advice = f"-> {span.suggestion}" if span.suggestion else "?"
        words[span.start : span.end] = [f"[{span.text} {advice}]"]
    if verdict.stops_short:
        words.append("[stops short]")
    return " ".join(words)


def print_verdicts(
    verdicts: Iterable[tuple[str, Verdict]], least: float | None, as_json: bool
) -> Tally:
    """Print a line for each instruction that fails, or the start of JSON with all of them."""
    tally = Tally()
    for name, verdict in verdicts:
        passed = passes(verdict, least)
        if as_json:
            item = {
                "id": name,
                "passed": passed,
                "faithfulness": verdict.faithfulness,
                "stops_short": verdict.stops_short,
                "spans": [span._asdict() for span in verdict.spans],
            }
            print("," if tally.passed else '{"items": [', to_json(item), sep="\n", end="")
        elif not passed:
            line = f"{name}  {verdict.faithfulness:.2f}  {marked(verdict)}"
            # A terminal would obey the control characters of a text.
            print("".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in line))
        tally.add(verdict, passed)
    return tally


def print_summary(tally: Tally, notes: list[str], kept: Path | None, as_json: bool) -> None:
    count, passed = len(tally.passed), sum(tally.passed)
    faithfulness, spans = tally.faithfulness / count, tally.spans / count
    if as_json:
        totals = {
            "instructions": count,
            "passed": passed,
            "faithfulness": faithfulness,
            "spans_per_instruction": spans,
            "kept": kept,
            "notes": notes,
        }
        print("\n],", to_json(totals).removeprefix("{"))
        return
    print(*notes, sep="\n")
    print(
        f"{passed:,} of {count:,} instructions pass. On average, faithfulness is "
        f"{faithfulness:.3f} and {spans:.2f} spans are flagged."
    )
    if kept:
        print(f"Those that pass are in {kept}.")
