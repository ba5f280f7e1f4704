"""Aligning sub-instructions with steps, as KEFA does, for any network that attends to a route."""
