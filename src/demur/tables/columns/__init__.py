"""From the cells of a table to a matrix."""
