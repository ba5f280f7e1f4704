"""What trains any model: the loop, optimisers, checkpoints, logs and run folders."""
