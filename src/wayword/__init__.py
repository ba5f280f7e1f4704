"""Wayword: data, models and metrics for vision-and-language navigation."""

from wayword.features.errors import WaywordError

__all__ = ["WaywordError"]
