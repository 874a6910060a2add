"""Readers of other tools' timings."""
