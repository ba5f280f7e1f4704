"""LLM agents: prompted models with nothing to train, which follow or describe routes."""
