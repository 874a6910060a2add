"""The search for the best deployment. `search.compare` is the way in."""
