"""From a request's body to the tokens of its prompts."""

import asyncio
import json
from base64 import b64decode
from contextlib import suppress
from io import BytesIO
from statistics import fmean
from typing import Any

from PIL import Image

from servesim.model.spec import ModelSpec
from servesim.options.traffic import MAX_IMAGE_SIDE, MAX_IMAGES
from servesim.server.generation import Prompt, PromptImages
from servesim.server.protocol import Completion, Conversation, Message, Part, bad_request
from servesim.server.tokenizer import Tokenizer

_INLINE_CHARACTERS = 1000  # A longer text is tokenized in a thread, so that streams go on.


class PromptReader:
    """Of a text with far more tokens than a `limit`, only the start is read."""

    def __init__(self, tokenizer: Tokenizer, model: ModelSpec) -> None:
        self.tokenizer, self._model = tokenizer, model

    async def of_completion(self, body: Completion, limit: int) -> list[Prompt]:
        prompts = []
        for each in listed(body.prompt):
            if not each:
                raise bad_request("The prompt cannot be empty.", "prompt")
            if isinstance(each, str):
                prompts.append(Prompt(await self.encode(each, body.add_special_tokens, limit)))
                continue
            for id_ in (min(each), max(each)):
                if not 0 <= id_ < self.tokenizer.vocabulary:
                    raise bad_request(f"Token id {id_} is out of vocabulary", "prompt")
            prompts.append(Prompt(each))
        return prompts

    async def of_chat(self, body: Conversation, limit: int) -> Prompt:
        images = self._images(body.messages)
        return Prompt(
            await self.encode(self.rendered(body), body.add_special_tokens, limit), images
        )

    def rendered(self, body: Conversation) -> str:
        if not body.messages:
            raise bad_request("messages must be a non-empty list.", "messages")
        try:
            return self.tokenizer.render(
                [_for_template(message) for message in body.messages],
                body.chat_template_kwargs or {},
                tools=body.tools or None,
                add_generation_prompt=body.add_generation_prompt,
                continue_final_message=body.continue_final_message,
            )
        except Exception as error:  # A template is a program, and may fail in any way.
            raise bad_request(f"The chat template refused the messages: {error!s:.300}") from None

    async def encode(self, text: str, add_special_tokens: bool, limit: int) -> list[int]:
        encode = self.tokenizer.encode_up_to
        if len(text) <= _INLINE_CHARACTERS:
            return encode(text, add_special_tokens, limit)
        return await asyncio.to_thread(encode, text, add_special_tokens, limit)

    def _images(self, messages: list[Message]) -> PromptImages:
        """A trace gives a request's images one size, so they are taken to have their mean."""
        parts = [part for each in messages for part in _parts(each) if part.type != "text"]
        if not parts:
            return PromptImages()
        if other := next((part.type for part in parts if part.type != "image_url"), None):
            raise bad_request(f"Content of type '{other:.50}' is not simulated.", "messages")
        if not self._model.vision:
            raise bad_request(f"{self._model.name} is not a multimodal model", "messages")
        if len(parts) > MAX_IMAGES:
            raise bad_request(f"At most {MAX_IMAGES} images may be in one prompt.", "messages")
        width, height = (round(fmean(sides)) for sides in zip(*map(_size, parts), strict=True))
        views, tokens = self._model.views(width, height)
        return PromptImages(len(parts), width, height, len(parts) * views, len(parts) * tokens)


def listed(prompt: Any) -> list[str | list[int]]:
    """A completion's `prompt` is one text or list of token ids, or several."""
    is_one = isinstance(prompt, str) or not prompt or isinstance(prompt[0], int)
    return [prompt] if is_one else prompt


def _parts(message: Message) -> list[Part]:
    parts = message.content if isinstance(message.content, list) else [message.content or ""]
    return [Part(text=part) if isinstance(part, str) else part for part in parts]


def _for_template(message: Message) -> dict[str, Any]:
    """As vLLM hands it to a template of plain text: parts joined, and arguments parsed."""
    others = {name: v for name, v in (message.model_extra or {}).items() if v is not None}
    for call in others.get("tool_calls", ()):
        with suppress(ValueError, TypeError, KeyError):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    content = "\n".join(part.text for part in _parts(message) if part.type == "text")
    return others | {"role": message.role, "content": content}


def _size(part: Part) -> tuple[int, int]:
    url = part.image_url if isinstance(part.image_url, str | None) else part.image_url.url
    if not (url and url.startswith("data:")):
        raise bad_request("This server fetches nothing. Send images as data: URLs.", "messages")
    with suppress(ValueError, OSError, Image.DecompressionBombError):
        data = BytesIO(b64decode(url.partition(",")[2]))
        size = Image.open(data, formats=("PNG", "JPEG", "WEBP", "GIF", "BMP")).size
        if max(size) <= MAX_IMAGE_SIDE:
            return size
    raise bad_request("An image is too large, or no PNG, JPEG, WebP, GIF or BMP.", "messages")
