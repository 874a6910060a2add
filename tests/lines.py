"""Command lines for tests that start from common flags and change a few."""

import shlex


def overriding(line):
    """`line`, with only the last of each flag that it repeats."""
    parts, name = {"": []}, ""
    for word in shlex.split(line):
        if word.startswith("--"):
            name = word.replace("--no-", "--", 1)
            parts[name] = []
        parts[name].append(word)
    return shlex.join(word for words in parts.values() for word in words)
