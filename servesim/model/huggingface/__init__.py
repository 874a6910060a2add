"""Reads a Hugging Face `config.json`, in the publisher's spelling or that of Transformers 5."""
