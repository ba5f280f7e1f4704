"""Run and score an LLM agent that reads and answers text. A rule stands in for the LLM.

Run `wayword demo` first, and then: python examples/text_agent.py work/demo work/demo/demo-data
"""

import re
import sys
from pathlib import Path

import wayword
from wayword.scoring import Scorer

MOVES = {"left": "Turn left 90", "right": "Turn right 90", "around": r"Turn \w+ 180"}


def ask(prompt):
    """Answer with an action's number. Put a call to your language model here."""
    sentences = re.search("Instruction: (.*)", prompt)[1].split(". ")
    step = int(re.search(r"Step: (\d+)", prompt)[1])
    if step >= len(sentences) - 1:
        return 0
    wanted = next((move for word, move in MOVES.items() if word in sentences[step]), "Walk ahead")
    found = re.search(rf"^(\d+)\. {wanted}", prompt, re.MULTILINE)
    return int(found[1]) if found else 0


def main(work, data):
    environment = wayword.open_store(work, "demo").environment("val_unseen", features=False)
    seen = environment.reset()
    print(environment.describe()[0], end="\n\n")
    while not seen.done.all():
        prompts = zip(environment.describe(), seen.done, strict=True)
        seen = environment.step([0 if done else ask(prompt) for prompt, done in prompts])
    scorer = Scorer(Path(data, "Demo_val_unseen.json"), graphs=Path(data, "connectivity"))
    print(f"Success rate: {scorer(environment.trajectories()).metrics['sr']:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
