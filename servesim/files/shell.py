"""Works out which programs a shell script would call, and with what. It runs none of them."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from fnmatch import fnmatchcase
from itertools import pairwise
from posixpath import basename, normpath
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from servesim.errors import InputError

MAX_SCRIPT_BYTES = 2**20
_MAX_WORK = 2**24
"""In characters expanded. Loops and variables can make a short script very long."""
_STATEMENT_WORK = 100
_PARSER = Parser(Language(tree_sitter_bash.language()))

# While a word is expanded, these mark where it splits, and that it stays though it is empty.
_SPLIT, _KEEP = "\0", "\1"

_AS_PASTED = {
    r"(?m)^ *```.*|\r|`#[^`\n]*`": "",  # Markdown's fences, and comments in backticks.
    r"(?m)^[ \t]*\$ (?=\S)": "",  # A prompt.
    r"(?m)\\[ \t]+(#.*)?$": r"\\",  # Spaces or a comment after a line continuation.
    r"(?<=[\s=])<([A-Za-z][\w./:-]*)>": lambda name: "$" + re.sub(r"\W", "_", name[1]),
    "\N{NO-BREAK SPACE}": " ",
    r"((?<!\S)#.*)|\\(?:\n|\Z)": r"\1",  # The continuations themselves. A comment has none.
}
_IN_HEREDOC = re.compile(r"\\[$`\\]|\$\w+|\$\{(?:[^{}]|\{[^{}]*\})*\}|\$\((?:[^()]|\([^()]*\))*\)")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul},
    **{"/": operator.floordiv, "%": operator.mod, "==": operator.eq, "!=": operator.ne},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    **{f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
}
_MENTIONS_ONLY = ("pkill", "pgrep", "grep", "which", "type", "test", "ps", "killall", "trap")


class Call(NamedTuple):
    """What the text does not settle, such as `$HOST`, stays in the words as it was typed."""

    words: list[str]
    environment: Mapping[str, str]
    files: Mapping[str, str]
    """The text of those that the script has written so far."""
    is_alternative: bool
    """Whether it is in a later branch of a choice that the text does not settle."""


def calls(script: str) -> list[Call]:
    for pattern, replacement in _AS_PASTED.items():
        script = re.sub(pattern, replacement, script)  # type: ignore[call-overload]
    shell = _Shell()
    try:
        shell.run(_parsed(script))
    except RecursionError:
        raise InputError("its functions or brackets are nested too deeply.") from None
    return shell.calls


class _Shell:
    """A statement gives its truth, or None if only running it would tell."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.variables: dict[str, list[str]] = {"PWD": ["."], "@": []}
        self.environment: dict[str, str] = {}
        self.files: dict[str, str] = {}
        self.functions: dict[str, Node] = {}
        self.stdin, self.stdout = "", list[str]()
        self.is_alternative = False
        self.work = 0

    def spend(self, work: int) -> None:
        self.work += work
        if self.work > _MAX_WORK:
            raise InputError("its loops or variables make it too long. Give the server's line.")

    # Statements

    def run(self, node: Node) -> bool | None:
        self.spend(_STATEMENT_WORK)
        handler: Callable[[Node], bool | None] | None = getattr(self, f"_{node.type}", None)
        return handler(node) if handler else self.run_all(node.named_children)

    def run_all(self, nodes: Sequence[Node]) -> bool | None:
        results = [self.run(node) for node in nodes if node.type != "comment"]
        return results[-1] if results else None

    def output(self, action: Callable[[], object]) -> str:
        outer, self.stdout = self.stdout, []
        action()
        text, self.stdout = "".join(self.stdout), outer
        return text

    def either(self, first: Callable[[], object], second: Callable[[], object]) -> None:
        """Follow both branches. A variable on which they differ becomes unknown."""
        before, was_alternative = dict(self.variables), self.is_alternative
        count = len(self.calls)
        first()
        after_first, self.variables = self.variables, before
        self.is_alternative |= len(self.calls) > count
        second()
        self.is_alternative = was_alternative
        for name in after_first.keys() | self.variables.keys():
            if after_first.get(name) != self.variables.get(name):
                self.variables[name] = [f"${name}"]

    def _command(self, node: Node, more: Sequence[Node] = ()) -> bool | None:
        parts = [n for n in node.named_children if not n.type.endswith("_redirect")]
        prefixes = [n for n in parts if n.type == "variable_assignment"]
        words = self.words([n for n in (*parts, *more) if n.type != "variable_assignment"])
        own = {_source(_field(n, "name")): " ".join(self.value(n)) for n in prefixes}
        for redirect in node.named_children:
            if redirect.type == "herestring_redirect":
                self.stdin = self.text(redirect.named_children[-1]) + "\n"
        return self.call(words, own) if words else None

    def call(self, words: list[str], own: dict[str, str]) -> bool | None:
        name, *arguments = words
        if name in self.functions:
            outer = self.variables["@"], self.environment
            self.variables["@"], self.environment = arguments, self.environment | own
            hidden = {key: self.variables.get(key, [f"${key}"]) for key in own}
            self.variables |= {key: [value] for key, value in own.items()}
            result = self.run(self.functions[name])
            self.variables |= hidden
            self.variables["@"], self.environment = outer
            return result
        if name in ("true", "false", ":"):
            return name != "false"
        if name == "shift":
            del self.variables["@"][: int(arguments[0]) if "".join(arguments).isdigit() else 1]
        elif name.startswith("-") and self.calls:  # Its line lacks the backslash before it.
            self.calls[-1].words.extend(words)
        elif (printed := self.printed(name, arguments)) is not None:
            self.spend(len(printed))
            self.stdout.append(printed)
        elif name not in _MENTIONS_ONLY:
            self.stdout.append(f"$({name})")
            self.start(words, own)
        return None

    def start(self, words: list[str], own: dict[str, str]) -> None:
        """`env` and `docker run -e` set variables, and a shell or ssh is given a script."""
        bare = (word.removeprefix("--env=") for word in words)
        own |= {found[1]: found[2] for word in bare if (found := _ASSIGNMENT.fullmatch(word))}
        scripts = [word for flag, word in pairwise(words) if re.fullmatch(r"-[a-z]*c", flag)]
        has_shell = any(basename(word) in ("sh", "bash", "zsh") for word in words)
        if words[0] == "eval":
            script = " ".join(words[1:])
        elif has_shell and scripts:
            script = scripts[-1]
        elif words[0] in ("ssh", "tmux") and len(words[-1].split()) > 2:
            script = words[-1]
        else:
            script = ""
        self.calls.append(Call(words, self.environment | own, self.files, self.is_alternative))
        if script:
            outer, self.environment = self.environment, self.environment | own
            self.variables |= {name: [value] for name, value in own.items()}
            # With unknown parts it may not parse, which matters only if it starts a server.
            with nullcontext() if "serve" in script else suppress(InputError):
                self.run(_parsed(script))
            self.environment = outer

    def printed(self, name: str, arguments: list[str]) -> str | None:
        """What the programs that scripts use to write files and lists would print."""
        operands = [word for word in arguments if not word.startswith("-")]
        match name, arguments:
            case "echo", [options, *rest] if re.fullmatch("-[ne]+", options):
                text = " ".join(rest) + ("" if "n" in options else "\n")
                return _unescaped(text) if "e" in options else text
            case "echo", _:
                return " ".join(arguments) + "\n"
            case "printf", [template, *values]:
                first, *parts = re.split("%[sdb]", _unescaped(template))
                text = ""
                for at in range(0, len(values) or 1, len(parts) or len(values) or 1):
                    given = [*values[at : at + len(parts)], *[""] * len(parts)]
                    text += first + "".join(map(operator.add, given, parts))
                    self.spend(len(template))
                return text
            case "cat", _:
                texts = (self.files.get(normpath(path), "$(cat)") for path in operands)
                return "".join(texts) if operands else self.stdin
            case "tee", _:
                for path in operands:
                    self.write(path, self.stdin, append="-a" in arguments)
                return self.stdin
            case "seq", [*bounds, last] if len(bounds) < 3 and "".join(arguments).isdigit():
                start, step = (*map(int, bounds), 1, 1)[:2]
                return self.numbers(start, int(last), step or 1)
        return None

    def numbers(self, first: int, last: int, step: int = 1) -> str:
        self.spend(max(0, last - first) // step * _STATEMENT_WORK)
        return " ".join(map(str, range(first, last + 1, step)))

    def write(self, path: str, text: str, append: bool) -> None:
        path = normpath(path)
        text = self.files.get(path, "") + text if append else text
        self.spend(len(text) + len(self.files))
        self.files = self.files | {path: text}

    def _redirected_statement(self, node: Node) -> bool | None:
        body, redirects = node.child_by_field_name("body"), node.children_by_field_name("redirect")
        after: list[Node] = []
        for heredoc in [n for n in redirects if n.type == "heredoc_redirect"]:
            self.stdin = self.heredoc(heredoc)
            redirects += heredoc.children_by_field_name("redirect")
            after += [n for n in heredoc.named_children if n.type in ("pipeline", "command")]
        files = [n for n in redirects if n.type == "file_redirect"]
        # The grammar puts the words that follow a redirection inside it,
        more = [word for n in files for word in n.children_by_field_name("destination")[1:]]
        # and takes it for that of a whole list, though it is only the last command's.
        if body and body.type == "list":
            self.run(body.named_children[0])
            body = body.named_children[-1]
        is_command = body and body.type == "command"
        text = self.output(
            lambda: body and (self._command(body, more) if is_command else self.run(body))
        )
        for redirect in files:
            sign, *destination = redirect.children
            if sign.type in (">", ">>") and destination:
                self.write(self.text(destination[0]), text, append=sign.type == ">>")
                text = ""
        self.stdin = text
        self.stdout.append("" if after else text)
        self.run_all(after)
        return None

    def heredoc(self, node: Node) -> str:
        parts = {child.type: child for child in node.children}
        if not (body := parts.get("heredoc_body")):
            return ""
        is_literal = re.search(r"""['"\\]""", _source(parts["heredoc_start"]))
        text = _source(body) if is_literal else _IN_HEREDOC.sub(self.in_heredoc, _source(body))
        # The grammar leaves the first line's indentation out of the body.
        before = (node.text or b"")[: body.start_byte - node.start_byte].decode()
        text = before.rpartition("\n")[2] + text
        return re.sub(r"(?m)^\t+", "", text) if "<<-" in parts else text

    def in_heredoc(self, found: re.Match[str]) -> str:
        """The grammar misses some expansions in a here-document, so each is parsed as a string."""
        self.spend(_STATEMENT_WORK)
        return self.text(_parsed(f'"{found[0]}"').children[0].children[0])

    def _pipeline(self, node: Node) -> None:
        *first, last = node.named_children
        for part in first:
            self.stdin = self.output(lambda: self.run(part))  # noqa: B023 - called at once
        self.run(last)

    def _list(self, node: Node) -> bool | None:
        first, second = node.named_children[0], node.named_children[-1]
        goes_on, result = any(child.type == "&&" for child in node.children), self.run(first)
        if result is None and first.type == "test_command":
            self.either(lambda: self.run(second), lambda: None)
        elif goes_on == (result is not False):  # Programs are taken to succeed.
            return self.run(second)
        return result

    def _negated_command(self, node: Node) -> bool | None:
        result = self.run_all(node.named_children)
        return None if result is None else not result

    def _function_definition(self, node: Node) -> None:
        self.functions[_source(_field(node, "name"))] = _field(node, "body")

    def _variable_assignment(self, node: Node) -> None:
        name, value = _source(_field(node, "name")), self.value(node)
        if any(child.type == "+=" for child in node.children):
            value = self.variables.get(name, []) + value
            self.spend(len(value))
            if node.named_children[-1].type != "array":
                value = ["".join(value)]
        self.variables[name] = value

    def value(self, assignment: Node) -> list[str]:
        value = assignment.child_by_field_name("value")
        if value and value.type == "array":
            return self.words(value.named_children)
        return [self.text(value) if value else ""]

    def _declaration_command(self, node: Node) -> None:
        for part in node.named_children:
            self.run(part)
            name = _source(part).partition("=")[0]
            if node.children[0].type == "export" and name in self.variables:
                self.environment = self.environment | {name: " ".join(self.variables[name])}

    def _unset_command(self, node: Node) -> None:
        for name in map(_source, node.named_children):
            self.variables[name] = []
            self.environment = {key: v for key, v in self.environment.items() if key != name}

    def _for_statement(self, node: Node) -> None:
        for word in self.words(node.children_by_field_name("value")):
            self.variables[_source(_field(node, "variable"))] = [word]
            self.run(_field(node, "body"))

    def _c_style_for_statement(self, node: Node) -> None:
        for start in node.children_by_field_name("initializer"):
            self.run(start)
        condition, update = (node.child_by_field_name(name) for name in ("condition", "update"))
        while (goes_on := condition and self.number(condition)) != 0:
            self.run(_field(node, "body"))
            counter = update and re.fullmatch(r"(\w+)\+\+|\+\+(\w+)", _source(update))
            if not (goes_on and counter):
                break
            name = counter[1] or counter[2]
            self.variables[name] = [str((self.integer(name) or 0) + 1)]

    def _if_statement(self, node: Node) -> None:
        clauses = [n for n in node.named_children if n.type in ("elif_clause", "else_clause")]

        def follow(clause: Node, rest: list[Node]) -> None:
            then = next((n.start_byte for n in clause.children if n.type == "then"), 0)
            parts = [n for n in clause.named_children if n not in clauses]
            holds = self.run_all([n for n in parts if n.start_byte < then]) if then else True
            body = [n for n in parts if n.start_byte > then]
            self.choose(holds, body, lambda: follow(rest[0], rest[1:]) if rest else None)

        follow(node, clauses)

    def _case_statement(self, node: Node) -> None:
        subject = self.text(_field(node, "value"))

        def follow(item: Node, rest: list[Node]) -> None:
            labels = item.children_by_field_name("value")
            matches = any(fnmatchcase(subject, self.text(label)) for label in labels)
            holds = None if "$" in subject and not matches else matches
            body = [n for n in item.named_children if n not in labels]
            self.choose(holds, body, lambda: follow(rest[0], rest[1:]) if rest else None)

        if items := [n for n in node.named_children if n.type == "case_item"]:
            follow(items[0], items[1:])

    def choose(self, holds: bool | None, body: list[Node], otherwise: Callable[[], None]) -> None:
        if holds is None:
            self.either(lambda: self.run_all(body), otherwise)
        elif holds:
            self.run_all(body)
        else:
            otherwise()

    def _test_command(self, node: Node) -> bool | None:
        return self.truth(node.named_children[0]) if node.named_children else False

    def _compound_statement(self, node: Node) -> bool | None:
        if node.children[0].type != "((":
            return self.run_all(node.named_children)
        number = self.number(node.named_children[0]) if node.named_children else 0
        return None if number is None else bool(number)

    def truth(self, node: Node) -> bool | None:
        if not (sign := node.child_by_field_name("operator")):
            return None
        first, last, test = node.children[0], node.children[-1], _source(sign)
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

    # Words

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
        source = _source(node)
        self.spend(len(source))
        match node.type:
            case "command_name" | "concatenation":
                return "".join(self.expand(child, quoted) for child in node.children)
            case "raw_string":
                return _KEEP + source[1:-1]
            case "ansi_c_string":
                return _KEEP + _unescaped(source[2:-1])
            case "string":
                return ("" if "@" in source else _KEEP) + self.interpolated(node)[1:-1]
            case "process_substitution":
                path = f"/dev/fd/{node.start_byte}"
                self.write(path, self.output(lambda: self.run_all(node.named_children)), False)
                return path
            case "simple_expansion" | "expansion":
                text = self.variable(node, quoted)
            case "command_substitution":
                text = self.output(lambda: self.run_all(node.named_children)).rstrip("\n")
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
        for child in node.named_children:
            if not child.type.endswith("_content"):
                # The grammar counts the spaces before an expansion as part of it.
                start = child.end_byte - len((child.text or b"").lstrip()) - node.start_byte
                text += re.sub(escaped, r"\1", source[at:start].decode()) + self.expand(child, True)
                at = child.end_byte - node.start_byte
        return text + re.sub(escaped, r"\1", source[at:].decode())

    def variable(self, node: Node, quoted: bool) -> str:
        if not node.named_children:
            return _source(node)
        subject, *rest = node.named_children
        sign = _source(s) if (s := node.child_by_field_name("operator")) else ""
        name, index = _source(subject), "@" if _source(subject) in "@*" else "0"
        if subject.type == "subscript":
            name, index = _source(_field(subject, "name")), self.text(_field(subject, "index"))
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

    def number(self, node: Node) -> int | None:
        if node.type == "parenthesized_expression":
            return self.number(node.named_children[0])
        if node.type != "binary_expression":
            return self.integer(self.text(node))
        left, right = self.number(node.children[0]), self.number(node.children[-1])
        apply = _OPERATORS.get(_source(node.children[1]))
        if left is None or right is None or not apply:
            return None
        return None if node.children[1].type in "/%" and not right else int(apply(left, right))

    def integer(self, text: str) -> int | None:
        """A number, or the name of a variable that holds one."""
        text = "".join(self.variables.get(text, text))
        return int(text) if re.fullmatch(r"-?\d{1,18}", text) else None


def _parsed(script: str) -> Node:
    root = node = _PARSER.parse(f"{script}\n".encode(errors="replace")).root_node
    if not root.has_error:
        return root
    while not node.is_error and (inner := [child for child in node.children if child.has_error]):
        node = inner[0]
    near = _source(node if _source(node) or not node.parent else node.parent).strip()
    raise InputError(f"it is not valid shell near {near[:40]!r}. Check its quotes and brackets.")


def _source(node: Node) -> str:
    return (node.text or b"").decode()


def _field(node: Node, name: str) -> Node:
    return node.children_by_field_name(name)[0]


def _plain(text: str) -> str:
    return text.replace(_KEEP, "").replace(_SPLIT, " ")


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", lambda found: {"n": "\n", "t": "\t"}.get(found[1], found[1]), text)
