"""Readers of benchmark clients' result files."""
