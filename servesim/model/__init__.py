"""Models as blocks that yield one rank's ops, weights and KV bytes."""
