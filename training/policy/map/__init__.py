"""The map policy: a topological-map policy, after DUET, that may go to any viewpoint seen."""
