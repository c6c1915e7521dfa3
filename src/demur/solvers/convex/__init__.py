"""The Huber, Vapnik and sparse problems, and their solver."""
