"""The command line: parse, call, print. Commands import the library only when they run."""
