"""What the data is, how it is computed from sources, and where it is kept."""
