"""The factorisations behind ridge regression."""
