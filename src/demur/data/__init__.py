"""Rows and what travels with them, wherever they live."""
