"""Ways to choose a penalty. Each reads a factorisation and makes none."""
