"""Each op's problem, and its runners in torch."""
