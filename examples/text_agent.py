"""Run and score an LLM agent that reads and answers text. A rule stands in for the LLM.

Run `wayword demo` first, and then: python examples/text_agent.py work/demo
"""

import re
import sys
from statistics import mean

import wayword

MOVES = {"left": "Turn left 90", "right": "Turn right 90", "around": r"Turn \w+ 180"}


def ask(messages):
    """Answer with an action's number. Put a call to your language model here."""
    prompt = messages[-1]["content"]
    sentences = re.search("Instruction: (.*)", prompt)[1].split(". ")
    step = prompt.count("\n- ")  # the moves so far
    if step >= len(sentences) - 1:
        return "Action: 0"
    wanted = next((move for word, move in MOVES.items() if word in sentences[step]), "Walk ahead")
    found = re.search(rf"^(\d+)\. {wanted}", prompt, re.MULTILINE)
    return f"Action: {found[1] if found else 0}"


def main(work):
    chats = wayword.open_store(work, "demo").chats("val_unseen")
    episodes = [chats.episode(item) for item in chats.ids]
    print(episodes[0].prompt, end="\n\n")
    for episode in episodes:
        while not episode.done:
            episode.step(ask(episode.messages))
    print(f"Success rate: {mean(episode.metrics['sr'] for episode in episodes):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
