"""The scikit-learn classes over the array code."""
