"""`servesim serve`: the engine behind an OpenAI-compatible API. See docs/serve.md."""
