"""The steps of `wayword run`: build, fit, predict and score, each only if it is stale."""
