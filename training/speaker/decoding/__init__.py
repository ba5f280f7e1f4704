"""How a trained speaker's instruction is found: search, sampling and consensus."""
