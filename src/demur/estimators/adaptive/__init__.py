"""Learning from labels as they arrive, under a promise that assumes nothing about them."""
