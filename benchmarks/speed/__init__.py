"""CPU time and memory against their targets. docs/speed.md quotes what this prints."""
