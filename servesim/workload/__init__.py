"""Requests, from traces and generators."""
