"""The time of a step, a GPU's memory, and the fitted constants."""
