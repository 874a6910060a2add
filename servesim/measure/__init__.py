"""Runs ops on a real device. Only the worker processes import torch and FlashInfer."""
