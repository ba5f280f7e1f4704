"""The command that prints an LLM agent's template."""

from typing import Annotated

from typer import Argument


def template(name: Annotated[str, Argument(help="steps, map or describe.")]) -> None:
    """Print one of an LLM agent's prompt templates, to save and change."""
    from wayword.features.support.files import read_text
    from wayword.training.agent.prompts import template_file

    print(read_text(template_file(name)), end="")
