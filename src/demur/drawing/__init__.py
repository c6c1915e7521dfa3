"""Matplotlib axes in one style. Nothing here knows of models."""
