"""Readers of the references and predictions that users bring."""
