"""Metrics, bottleneck and intervals, from the engine's records."""
