"""From training rows to a predictor, and to what it says of rows that it did not see."""
