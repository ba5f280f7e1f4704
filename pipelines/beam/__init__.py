"""The Beam pipeline that builds partitions, and what running it safely takes."""
