"""From options to a frozen spec of pools, and from that to a cluster that the engine can run."""
