"""Outdoors: a graph of streets, the places along them, and its regions."""
