"""Arrays in, arrays out: the mathematics of the two papers, and trees."""
