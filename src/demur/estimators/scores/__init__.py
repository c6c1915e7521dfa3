"""The error to expect on a row, and whether the row is familiar."""
