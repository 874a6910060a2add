"""Follows a script's statements, and records the programs that they call."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from fnmatch import fnmatchcase
from itertools import pairwise
from posixpath import basename, normpath
from typing import NamedTuple

from tree_sitter import Node

from servesim.errors import InputError
from servesim.files.shell.pasted import as_script
from servesim.files.shell.words import STATEMENT_WORK, Expander, child, parsed, source_of, unescaped

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_MENTIONS_ONLY = ("pkill", "pgrep", "grep", "which", "type", "test", "ps", "killall", "trap")


class Call(NamedTuple):
    words: list[str]
    environment: Mapping[str, str]
    files: Mapping[str, str]
    """The text of those that the script has written so far."""
    is_alternative: bool
    """Whether it is in a later branch of a choice that the text does not settle."""


def calls(script: str) -> list[Call]:
    shell = _Shell()
    try:
        shell.run(parsed(as_script(script)))
    except RecursionError:
        raise InputError("its functions or brackets are nested too deeply.") from None
    return shell.calls


class _Shell(Expander):
    """A statement gives its truth, or None if only running it would tell."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.environment: dict[str, str] = {}
        self.functions: dict[str, Node] = {}
        self.stdin, self.stdout = "", list[str]()
        self.is_alternative = False

    def substituted(self, node: Node) -> str:
        return self.output(lambda: self.run_all(node.named_children))

    def run(self, node: Node) -> bool | None:
        self.spend(STATEMENT_WORK)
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
        own = {source_of(child(n, "name")): " ".join(self.value(n)) for n in prefixes}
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
                self.run(parsed(script))
            self.environment = outer

    def printed(self, name: str, arguments: list[str]) -> str | None:
        """What the programs that scripts use to write files and lists would print."""
        operands = [word for word in arguments if not word.startswith("-")]
        match name, arguments:
            case "echo", [options, *rest] if re.fullmatch("-[ne]+", options):
                text = " ".join(rest) + ("" if "n" in options else "\n")
                return unescaped(text) if "e" in options else text
            case "echo", _:
                return " ".join(arguments) + "\n"
            case "printf", [template, *values]:
                first, *parts = re.split("%[sdb]", unescaped(template))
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

    def _pipeline(self, node: Node) -> None:
        *first, last = node.named_children
        for part in first:
            self.stdin = self.output(lambda: self.run(part))  # noqa: B023 - called at once
        self.run(last)

    def _list(self, node: Node) -> bool | None:
        first, second = node.named_children[0], node.named_children[-1]
        goes_on, result = any(part.type == "&&" for part in node.children), self.run(first)
        if result is None and first.type == "test_command":
            self.either(lambda: self.run(second), lambda: None)
        elif goes_on == (result is not False):  # Programs are taken to succeed.
            return self.run(second)
        return result

    def _negated_command(self, node: Node) -> bool | None:
        result = self.run_all(node.named_children)
        return None if result is None else not result

    def _function_definition(self, node: Node) -> None:
        self.functions[source_of(child(node, "name"))] = child(node, "body")

    def _variable_assignment(self, node: Node) -> None:
        name, value = source_of(child(node, "name")), self.value(node)
        if any(part.type == "+=" for part in node.children):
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
            name = source_of(part).partition("=")[0]
            if node.children[0].type == "export" and name in self.variables:
                self.environment = self.environment | {name: " ".join(self.variables[name])}

    def _unset_command(self, node: Node) -> None:
        for name in map(source_of, node.named_children):
            self.variables[name] = []
            self.environment = {key: v for key, v in self.environment.items() if key != name}

    def _for_statement(self, node: Node) -> None:
        for word in self.words(node.children_by_field_name("value")):
            self.variables[source_of(child(node, "variable"))] = [word]
            self.run(child(node, "body"))

    def _c_style_for_statement(self, node: Node) -> None:
        for start in node.children_by_field_name("initializer"):
            self.run(start)
        condition, update = (node.child_by_field_name(name) for name in ("condition", "update"))
        while (goes_on := condition and self.number(condition)) != 0:
            self.run(child(node, "body"))
            counter = update and re.fullmatch(r"(\w+)\+\+|\+\+(\w+)", source_of(update))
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
        subject = self.text(child(node, "value"))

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
