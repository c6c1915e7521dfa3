"""Factorisations, convex solvers and trees, on plain arrays."""
