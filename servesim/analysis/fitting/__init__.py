"""Fits the physical constants to measured runs: the shipped ones, and users' profiles."""
