"""Kernel formulas, and their evaluation in blocks."""
