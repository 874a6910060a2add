"""Joins a model, GPUs, a layout and engine settings into a step cost and a run."""
