"""From an op to its time, with the source of that time."""
