"""One benchmark for each situation of a real estate."""
