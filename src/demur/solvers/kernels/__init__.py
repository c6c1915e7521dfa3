"""Kernels: their formulas, their evaluation, and learning their shape."""
