"""Checks predictions against measured runs, and fits the constants to them."""
