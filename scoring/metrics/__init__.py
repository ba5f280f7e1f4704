"""The metrics. Each file or folder here defines one family of them."""
