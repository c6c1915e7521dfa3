"""The one flow, and the declining classes that are presets of it."""
