"""Language-model agents: models with nothing to train, which follow or describe routes."""
