"""The demo, on small generated houses."""
