"""The public Python API on a store. Its names are imported from ``wayword``."""
