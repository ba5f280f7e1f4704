"""Wayword: data, models and metrics for vision-and-language navigation."""
