"""Computations that turn source files into the store's tables."""
