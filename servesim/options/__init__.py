"""What a user can set. These modules load no heavy library, so that `--help` is quick."""
