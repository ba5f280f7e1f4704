"""What each family of models brings to `wayword run`: how it is fitted, and what it predicts."""
