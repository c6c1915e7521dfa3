"""The record of what models said, and of the true values that came later."""
