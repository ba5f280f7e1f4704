"""The generative policy, which takes the action that makes the instruction likeliest."""
