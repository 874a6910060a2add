"""The ways in which a checkpoint names sets of its modules."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import translate

from servesim.errors import InputError

_ROOT = re.compile(r"^((language_model|model|backbone)\.)+")
_ROOTS = ("language_model.model", "model.language_model", "language_model", "backbone")


def without_root(name: str) -> str:
    """Without whatever wraps the decoder layers, which engines and publishers spell differently."""
    return _ROOT.sub("", name)


def root_in(text: str) -> str:
    """The wrapper that a checkpoint's own patterns speak of."""
    unescaped = text.replace("\\", "")
    return next((root for root in _ROOTS if root in unescaped), "model")


def expression(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise InputError(f"'{text:.80}' is not a valid pattern of modules: {error}.") from None


class Patterns:
    """Names or runs of their whole dotted parts, so that `gate` is no `gate_proj`; globs; and
    expressions after `re:`, which match from the start of a full name."""

    def __init__(self, entries: Iterable[str], root: str) -> None:
        self._root = root
        self._names: set[str] = set()
        self._expressions: list[re.Pattern[str]] = []
        globs = []
        for entry in entries:
            if entry.startswith("re:"):
                self._expressions.append(expression(entry.removeprefix("re:")))
            elif re.search(r"[*?\[]", entry):
                globs.append(re.sub(r"\\[Zz]$", "", translate(without_root(entry))))
            else:
                self._names.add(without_root(entry).removesuffix("."))
        if globs:
            self._expressions.append(expression(rf"(?:.*\.)?(?:{'|'.join(globs)})(?:\.|$)"))

    def match(self, names: Sequence[str]) -> bool:
        """Whether they cover a module that has any of these names, which have no root."""
        return any(self._names & _runs(name) or self._by_expression(name) for name in names)

    def _by_expression(self, name: str) -> bool:
        full = full_name(name, self._root)
        return any(pattern.match(full) for pattern in self._expressions)


def full_name(name: str, root: str) -> str:
    if name == "lm_head":
        return "language_model.lm_head" if root.startswith("language_model") else name
    return f"{root}.{name}"


def _runs(name: str) -> set[str]:
    parts = name.split(".")
    ends = range(len(parts) + 1)
    return {".".join(parts[start:end]) for end in ends for start in range(end)}
