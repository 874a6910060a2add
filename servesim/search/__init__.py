"""Finds the best deployment for a load."""
