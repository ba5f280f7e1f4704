"""The checker, a hallucination detector: it flags the words that do not fit their route."""
