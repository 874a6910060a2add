"""GPUs and the links between them."""
