"""Parses a script, and expands its words as bash would."""

import operator
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise
from posixpath import normpath

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from servesim.errors import InputError

_MAX_WORK = 2**24
"""In characters expanded. Loops and variables can make a short script very long."""
STATEMENT_WORK = 100
_PARSER = Parser(Language(tree_sitter_bash.language()))

# While a word is expanded, these mark where it splits, and that it stays though it is empty.
_SPLIT, _KEEP = "\0", "\1"

_IN_HEREDOC = re.compile(r"\\[$`\\]|\$\w+|\$\{(?:[^{}]|\{[^{}]*\})*\}|\$\((?:[^()]|\([^()]*\))*\)")
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul},
    **{"/": operator.floordiv, "%": operator.mod, "==": operator.eq, "!=": operator.ne},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    **{f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
}


class Expander:
    """What the text does not settle, such as `$HOST`, stays in the words as it was typed."""

    def __init__(self) -> None:
        self.variables: dict[str, list[str]] = {"PWD": ["."], "@": []}
        self.files: dict[str, str] = {}
        self.work = 0

    def substituted(self, node: Node) -> str:
        """What the statements within a substitution print."""
        raise NotImplementedError

    def spend(self, work: int) -> None:
        self.work += work
        if self.work > _MAX_WORK:
            raise InputError("its loops or variables make it too long. Give the server's line.")

    def write(self, path: str, text: str, append: bool) -> None:
        path = normpath(path)
        text = self.files.get(path, "") + text if append else text
        self.spend(len(text) + len(self.files))
        self.files = self.files | {path: text}

    def numbers(self, first: int, last: int, step: int = 1) -> str:
        self.spend(max(0, last - first) // step * STATEMENT_WORK)
        return " ".join(map(str, range(first, last + 1, step)))

    def words(self, nodes: Sequence[Node]) -> list[str]:
        text, end = "", None
        for node in nodes:
            if node.type != "comment":
                text += ("" if node.start_byte == end else _SPLIT) + self.expand(node, False)
                end = node.end_byte
        return [word.replace(_KEEP, "") for word in text.split(_SPLIT) if word]

    def text(self, node: Node) -> str:
        return _plain(self.expand(node, quoted=True))

    def expand(self, node: Node, quoted: bool) -> str:
        source = source_of(node)
        self.spend(len(source))
        match node.type:
            case "command_name" | "concatenation":
                return "".join(self.expand(part, quoted) for part in node.children)
            case "raw_string":
                return _KEEP + source[1:-1]
            case "ansi_c_string":
                return _KEEP + unescaped(source[2:-1])
            case "string":
                return ("" if "@" in source else _KEEP) + self.interpolated(node)[1:-1]
            case "process_substitution":
                path = f"/dev/fd/{node.start_byte}"
                self.write(path, self.substituted(node), False)
                return path
            case "simple_expansion" | "expansion":
                text = self.variable(node, quoted)
            case "command_substitution":
                text = self.substituted(node).rstrip("\n")
            case "arithmetic_expansion":
                number = self.number(node.named_children[0]) if node.named_children else 0
                text = "$((...))" if number is None else str(number)
            case "brace_expression":
                text = self.numbers(*map(int, re.findall(r"\d+", source)))
            case _:
                return re.sub(r"\\(.)", r"\1", source)
        self.spend(len(text))
        return text if quoted else re.sub(r"\s+", _SPLIT, text)

    def interpolated(self, node: Node) -> str:
        """The text of a double-quoted string, with its quotes."""
        source, at, text = node.text or b"", 0, ""
        escaped = r'\\([$`\\"])'
        for part in node.named_children:
            if not part.type.endswith("_content"):
                # The grammar counts the spaces before an expansion as part of it.
                start = part.end_byte - len((part.text or b"").lstrip()) - node.start_byte
                text += re.sub(escaped, r"\1", source[at:start].decode()) + self.expand(part, True)
                at = part.end_byte - node.start_byte
        return text + re.sub(escaped, r"\1", source[at:].decode())

    def variable(self, node: Node, quoted: bool) -> str:
        if not node.named_children:
            return source_of(node)
        subject, *rest = node.named_children
        sign = source_of(s) if (s := node.child_by_field_name("operator")) else ""
        name, index = source_of(subject), "@" if source_of(subject) in "@*" else "0"
        if subject.type == "subscript":
            name, index = source_of(child(subject, "name")), self.text(child(subject, "index"))
        values = self.variables.get(name.replace("*", "@"))
        if name.isdigit() and name != "0":
            values = self.variables["@"][int(name) - 1 : int(name)] or None
        elif values and index not in "@*":
            at = self.integer(index)
            values = None if at is None else values[at : at + 1]
        is_set = any(values or ()) if sign.startswith(":") else values is not None
        if sign in ((":+", "+") if is_set else (":-", "-", ":=", "=")):
            source, start = node.text or b"", node.start_byte
            gaps = [source[a.end_byte - start : b.start_byte - start] for a, b in pairwise(rest)]
            parts = zip(rest, (*gaps, b""), strict=False)
            text = "".join(self.expand(part, quoted) + gap.decode() for part, gap in parts)
            if "=" in sign:
                self.variables[name] = [_plain(text)]
            return text
        if sign in (":+", "+"):
            return ""
        if values is None or sign.lstrip(":") not in ("", "-", "=", "?") or sign == ":":
            return f"${name}"
        return (_SPLIT if index == "@" else " ").join(values)

    def heredoc(self, node: Node) -> str:
        parts = {part.type: part for part in node.children}
        if not (body := parts.get("heredoc_body")):
            return ""
        is_literal = re.search(r"""['"\\]""", source_of(parts["heredoc_start"]))
        text = source_of(body) if is_literal else _IN_HEREDOC.sub(self.in_heredoc, source_of(body))
        # The grammar leaves the first line's indentation out of the body.
        before = (node.text or b"")[: body.start_byte - node.start_byte].decode()
        text = before.rpartition("\n")[2] + text
        return re.sub(r"(?m)^\t+", "", text) if "<<-" in parts else text

    def in_heredoc(self, found: re.Match[str]) -> str:
        """The grammar misses some expansions in a here-document, so each is parsed as a string."""
        self.spend(STATEMENT_WORK)
        return self.text(parsed(f'"{found[0]}"').children[0].children[0])

    def truth(self, node: Node) -> bool | None:
        if not (sign := node.child_by_field_name("operator")):
            return None
        first, last, test = node.children[0], node.children[-1], source_of(sign)
        if test in ("&&", "||"):
            both = self.truth(first), self.truth(last)
            return test == "||" if (test == "||") in both else None if None in both else both[0]
        if test in ("-z", "-n"):
            text = self.text(last)
            is_empty = not re.sub(r"\$\w+|\$\{\w+\}", "", text)
            return None if "$" in text and not is_empty else is_empty == (test == "-z")
        if test in ("=", "==", "!="):
            left, right = self.text(first), self.text(last)
            return None if "$" in left + right else fnmatchcase(left, right) != (test == "!=")
        number = self.number(node)
        return None if number is None else bool(number)

    def number(self, node: Node) -> int | None:
        if node.type == "parenthesized_expression":
            return self.number(node.named_children[0])
        if node.type != "binary_expression":
            return self.integer(self.text(node))
        left, right = self.number(node.children[0]), self.number(node.children[-1])
        apply = _OPERATORS.get(source_of(node.children[1]))
        if left is None or right is None or not apply:
            return None
        return None if node.children[1].type in "/%" and not right else int(apply(left, right))

    def integer(self, text: str) -> int | None:
        """A number, or the name of a variable that holds one."""
        text = "".join(self.variables.get(text, text))
        return int(text) if re.fullmatch(r"-?\d{1,18}", text) else None


def parsed(script: str) -> Node:
    root = node = _PARSER.parse(f"{script}\n".encode(errors="replace")).root_node
    if not root.has_error:
        return root
    while not node.is_error and (inner := [part for part in node.children if part.has_error]):
        node = inner[0]
    near = source_of(node if source_of(node) or not node.parent else node.parent).strip()
    raise InputError(f"it is not valid shell near {near[:40]!r}. Check its quotes and brackets.")


def source_of(node: Node) -> str:
    return (node.text or b"").decode()


def child(node: Node, name: str) -> Node:
    return node.children_by_field_name(name)[0]


def _plain(text: str) -> str:
    return text.replace(_KEEP, "").replace(_SPLIT, " ")


def unescaped(text: str) -> str:
    return re.sub(r"\\(.)", lambda found: {"n": "\n", "t": "\t"}.get(found[1], found[1]), text)
