"""Predict the throughput and latency of LLM serving from measured GPU kernels."""
