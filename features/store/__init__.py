"""The feature store: immutable partitions, and snapshots that name them."""
