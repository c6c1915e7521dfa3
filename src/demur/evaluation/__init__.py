"""Answers against true values: evaluations, backtests and their pages."""
