"""The map policy, a transformer that chooses among all the viewpoints that it has seen."""
