"""Text to token ids, and the words that replies are made of."""

import inspect
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

from servesim.errors import InputError

_WORDS_IN_REPLIES = 64
_PIECE = re.compile(r" ?[A-Za-z]{1,8}| ?\d{1,3}| ?\S|\s+")
_FILLER = "time work part line case form kind side week room word home hand city game name"


class Word(NamedTuple):
    """One token of a reply."""

    text: str
    id: int
    opening_id: int
    """Its id at the start of a message, where it has no space before it."""


class Tokenizer:
    """Without a real tokenizer: a token is a short word, a part of a longer one, or a sign."""

    note = (
        "The model's tokenizer is not at hand, so the tokens in a text are estimated from its "
        "words. For exact counts, give --tokenizer a Hugging Face id or a folder."
    )

    def __init__(self, vocabulary: int) -> None:
        self.vocabulary = vocabulary
        """Valid ids are below this."""
        self.words = self._reply_words()
        """Each stays one token in any order, so a client that counts a reply's tokens agrees."""

    def encode(self, text: str, add_special_tokens: bool = False) -> list[int]:
        return [crc32(piece.encode()) % self.vocabulary for piece in _PIECE.findall(text)]

    def pieces(self, text: str, ids: list[int]) -> list[str]:
        """The tokens of a text that has these ids."""
        return _PIECE.findall(text)

    def render(
        self, messages: list[dict[str, Any]], variables: dict[str, Any], **settings: Any
    ) -> str:
        """A chat as one text. `settings` are arguments of transformers' `apply_chat_template`."""
        turns = [
            f"{each['role']}:\n{each['content']}{each.get('tool_calls') or ''}" for each in messages
        ]
        tools = [f"tools:\n{settings['tools']}"] if settings["tools"] else []
        opening = ["assistant:\n"] if settings["add_generation_prompt"] else []
        return "\n".join([*tools, *turns, *opening])

    def encode_up_to(self, text: str, add_special_tokens: bool, limit: int) -> list[int]:
        """A text far over the limit gives only its first tokens, which are still too many."""
        size = 8 * limit
        while True:
            ids = self.encode(text[:size], add_special_tokens)
            if len(ids) > limit or size >= len(text):
                return ids
            size *= 4

    def _reply_words(self) -> list[Word]:
        for space in (" ", ""):
            if words := list(islice(self._single_tokens(space), _WORDS_IN_REPLIES)):
                return words
        raise InputError("The tokenizer has no token that is a word or a letter. Give another.")

    def _single_tokens(self, space: str) -> Iterator[Word]:
        for word in self._candidate_words():
            ids = self.encode(space.join([word] * 3))
            if len(ids) == 3 and ids[1] == ids[2]:
                yield Word(space + word, ids[1], ids[0])

    def _candidate_words(self) -> list[str]:
        return _FILLER.split()


class PretrainedTokenizer(Tokenizer):
    def __init__(self, source: str, vocabulary: int) -> None:
        from transformers import AutoTokenizer

        try:
            self._inner = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        except Exception as error:  # The hub's errors, its client's and the parsers' share no base.
            reason = str(error).strip().partition("\n")[0]
            raise InputError(
                f"Cannot load the tokenizer '{source}' ({reason:.200}). Give --tokenizer a Hugging "
                "Face id, or a folder with tokenizer.json. For a gated model, run 'hf auth login'."
            ) from None
        super().__init__(max(vocabulary, len(self._inner)))
        self.note = f"Text is tokenized by {source}."
        if not self._inner.chat_template:
            self.note += " It has no chat template, so messages are joined as plain text."
        self._reserved = inspect.signature(self._inner.apply_chat_template).parameters

    def encode(self, text: str, add_special_tokens: bool = False) -> list[int]:
        ids: list[int] = self._inner.encode(
            text, add_special_tokens=add_special_tokens, verbose=False
        )
        return ids

    def pieces(self, text: str, ids: list[int]) -> list[str]:
        return list(self._inner.convert_ids_to_tokens(ids))

    def render(
        self, messages: list[dict[str, Any]], variables: dict[str, Any], **settings: Any
    ) -> str:
        if not self._inner.chat_template:
            return super().render(messages, variables, **settings)
        # A client may set the template's variables, but not bring a template of its own.
        variables = {name: v for name, v in variables.items() if name not in self._reserved}
        return str(
            self._inner.apply_chat_template(messages, tokenize=False, **settings, **variables)
        )

    def _candidate_words(self) -> list[str]:
        """The commonest tokens come first in a vocabulary. Four letters is a token's usual size."""
        common = [[id_] for id_ in range(min(len(self._inner), 4000))]
        texts = dict.fromkeys(text.strip() for text in self._inner.batch_decode(common))
        words = [text for text in texts if text.isascii() and text.isalnum()]
        return sorted(words, key=lambda word: (not word.islower(), abs(len(word) - 4)))


def given_tokenizer(source: str | Path, vocabulary: int) -> Tokenizer:
    path = Path(source).expanduser()
    if os.path.exists(path):  # noqa: PTH110 - unlike pathlib, it takes a name of any length
        source = path.parent if path.is_file() else path
    elif not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", str(source)):
        raise InputError(f"--tokenizer is '{source}', which is no folder and no Hugging Face id.")
    return PretrainedTokenizer(str(source), vocabulary)


def default_tokenizer(
    model_source: str, checkpoints: tuple[str, ...], vocabulary: int
) -> Tokenizer:
    """A checkpoint's own that is on this machine, or on the hub if the model came from there."""
    sources = [str(folder) for folder in map(_local_folder, checkpoints) if folder]
    if "/" in model_source and not Path(model_source).exists():
        sources.insert(0, model_source)
    for source in sources:
        with suppress(InputError):
            return PretrainedTokenizer(source, vocabulary)
    return Tokenizer(vocabulary)


def _local_folder(checkpoint: str) -> Path | None:
    """Where a checkpoint's tokenizer is: beside its config, or in the hub's cache."""
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError

    path = Path(checkpoint)
    if os.path.exists(checkpoint):  # noqa: PTH110 - a command may hold any text
        folder = path.parent if path.is_file() else path
        return folder if (folder / "tokenizer.json").is_file() else None
    try:
        cached = try_to_load_from_cache(checkpoint, "tokenizer.json")
    except HFValidationError:
        return None
    return Path(cached).parent if isinstance(cached, str) else None
