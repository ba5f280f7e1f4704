"""The metrics. Each file or folder here defines one class of them."""
