"""Running jobs on Beam's runners. Nothing outside this package imports Beam."""
