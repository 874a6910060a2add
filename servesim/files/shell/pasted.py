"""Makes a shell script of what people paste: a page's text, a Dockerfile or a manifest."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from servesim.files.documents import parse_documents

_PAGE_MARKS = {
    r"(?m)^ *```.*|\r|`#[^`\n]*`": "",  # Markdown's fences, and comments in backticks.
    "\N{NO-BREAK SPACE}": " ",
    r"(?<!\S)[\N{EN DASH}\N{EM DASH}]-?(?=[a-z])": "--",  # What word processors make of a flag,
    r"[\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}]": '"',  # and of quotes.
    r"\N{LEFT SINGLE QUOTATION MARK}(.*?)\N{RIGHT SINGLE QUOTATION MARK}": r"'\1'",
}
_SHELL_MARKS = {
    r"(?m)^[ \t]*(\(\S+\) )?(\S+@\S+[$#]|\$) (?=\S)": "",  # A prompt.
    r"(?m)^(!(?=\w)|ExecStart=)": "",  # A notebook's cell, and a systemd unit.
    r"(?m)^(ENV |Environment=)": "export ",
    r"(?m)\\[ \t]+(#.*)?$": r"\\",  # Spaces or a comment after a line continuation.
    r"(?<=[\s=])<([A-Za-z][\w./:-]*)>": lambda name: "$" + re.sub(r"\W", "_", name[1]),
    r"((?<!\S)#.*)|\\(?:\n|\Z)": r"\1",  # The continuations themselves. A comment has none.
}
_MANIFEST = re.compile(r"(?m)\A(?:\s*(?:#.*|---)?\n)*+[ -]*\w[\w.-]*:\s")
_INSTRUCTION = re.compile(r"(?m)^(FROM|ENTRYPOINT|CMD) +(.*)")
_SHELLS = re.compile(r"(.*/)?(ba|z)?sh")


def as_script(text: str) -> str:
    text = _replaced(text, _PAGE_MARKS)
    if _MANIFEST.match(text):
        text = "\n".join(_containers(parse_documents(text, "its YAML")))
    elif instructions := dict(_INSTRUCTION.findall(joined := text.replace("\\\n", ""))):
        image, *parts = (instructions.get(key, "") for key in ("FROM", "ENTRYPOINT", "CMD"))
        lists = (parse_documents(p, "its Dockerfile")[0] if p[:1] == "[" else p for p in parts)
        text = f"{_INSTRUCTION.sub('', joined)}\n{_docker_run(image, {}, *lists)}"
    return _replaced(text, _SHELL_MARKS)


def _replaced(text: str, marks: Mapping[str, Any]) -> str:
    for pattern, replacement in marks.items():
        text = re.sub(pattern, replacement, text)
    return text


def _containers(node: Any, replicas: str = "1") -> Iterator[str]:
    """A line for each container of a Compose file or a Kubernetes manifest, wherever it is."""
    if isinstance(node, list):
        for item in node:
            yield from _containers(item, replicas)
    elif isinstance(node, dict):
        own = (each for each in (node, node.get("deploy")) if isinstance(each, dict))
        replicas = next((str(each["replicas"]) for each in own if "replicas" in each), replicas)
        if not (parts := [node[key] for key in ("entrypoint", "command", "args") if node.get(key)]):
            yield from _containers([*node.values()], replicas)
            return
        variables = _variables(node.get("environment") or node.get("env"))
        # In Kubernetes, whose containers have names, a command replaces the image's entry point.
        is_replaced = "entrypoint" in node or {"name", "command"} <= node.keys()
        image = f"{'--entrypoint=' if is_replaced else ''} {node.get('image', '')}"
        line = _docker_run(image, variables, *parts)
        yield f"for _ in $(seq {_quoted(replicas)}); do {line}\ndone"


def _variables(listed: Any) -> dict[str, Any]:
    """Compose has a mapping or NAME=VALUE items, and Kubernetes has items with those two keys."""
    if not isinstance(listed, list):
        return listed if isinstance(listed, dict) else {}
    pairs = (
        (item.get("name"), item.get("value")) if isinstance(item, dict) else str(item).split("=", 1)
        for item in listed
    )
    return {str(pair[0]): pair[1] for pair in pairs if len(pair) == 2}


def _docker_run(image: str, variables: Mapping[str, Any], *parts: Any) -> str:
    """Each part is a list of words, or a line of them. Kubernetes writes $NAME as $(NAME)."""
    known = {n: v for n, v in variables.items() if v is not None and str(n).isidentifier()}
    words = [f"{name}={_quoted(value)}" for name, value in known.items()]
    words = [*(f"export {word};" for word in words), "docker run", image]
    for part in parts:
        if not isinstance(part, list):
            words.append(re.sub(r"\\?\n", " ", str(part)))
            continue
        for word in part:
            is_script = re.fullmatch(r'"-[a-z]*c"', words[-1]) and any(
                _SHELLS.fullmatch(each.strip('"')) for each in words
            )
            words.append(shlex.quote(str(word)) if is_script else _quoted(word))
    return re.sub(r"\$\(([A-Z_]+)\)", r"${\1}", " ".join(words).replace("$$", "$"))


def _quoted(value: Any) -> str:
    """In double quotes, within which variables still expand."""
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    return '"' + re.sub(r'(["\\`])', r"\\\1", text) + '"'
