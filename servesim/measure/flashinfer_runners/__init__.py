"""Runners of FlashInfer's kernels. They solve the problems in `torch_runners`."""
