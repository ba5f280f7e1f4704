"""The discriminative policy, which reads the instruction and scores each action."""
