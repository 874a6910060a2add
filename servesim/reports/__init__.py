"""Text, plots, HTML and timelines."""
