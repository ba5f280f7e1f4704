"""Metrics of instructions and routes, and the tables that keep them."""
