"""Summaries of a trace, and of kernel tables."""
