"""Which partitions are stale, and the Beam pipelines that build them."""
