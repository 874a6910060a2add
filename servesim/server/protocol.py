"""The requests of vLLM's API, with the fields that affect timing, and its errors."""

from http import HTTPStatus
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

MAX_BODY_BYTES = 32 * 2**20  # vLLM's VLLM_HTTP_MAX_REQUEST_BODY_SIZE
MAX_CHOICES = 1024

Item = TypeVar("Item")
# A long list of wrong items would otherwise give an error for each.
_List = Annotated[list[Item], Field(fail_fast=True)]


class ApiError(Exception):
    """A request that is refused. Its `type` is the status's phrase unless `kind` is given."""

    def __init__(
        self, status: HTTPStatus, message: str, kind: str = "", param: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        error = {"message": message, "type": kind or status.phrase, "param": param}
        self.document = {"error": error | {"code": status.value}}


def bad_request(message: str, param: str | None = None) -> ApiError:
    return ApiError(HTTPStatus.BAD_REQUEST, message, "BadRequestError", param)


def queue_is_full() -> ApiError:
    message = (
        "The engine is currently busy and cannot accept new requests. "
        "Please try again later or on a different instance."
    )
    return ApiError(HTTPStatus.SERVICE_UNAVAILABLE, message)


def stopping() -> ApiError:
    return ApiError(HTTPStatus.SERVICE_UNAVAILABLE, "The server is shutting down.")


class Body(BaseModel):
    model: str | None = None

    @classmethod
    def parse(cls, data: bytes) -> Self:
        try:
            return cls.model_validate_json(data)
        except ValidationError as error:
            fault = error.errors(include_input=False)[0]
        param = ".".join(["body", *map(str, fault["loc"][:1])])
        message = f"1 validation error:\n  {param}: {fault['msg'].removeprefix('Value error, ')}"
        raise ApiError(HTTPStatus.BAD_REQUEST, message, param=param)


class ImageUrl(BaseModel):
    url: str


class Part(BaseModel):
    type: str = "text"
    text: str = ""
    image_url: ImageUrl | str | None = None


class Message(BaseModel):
    """Its other keys, such as `tool_calls`, go to the chat template."""

    model_config = ConfigDict(extra="allow")

    role: str
    content: str | _List[Part | str] | None = None


class Conversation(Body):
    messages: _List[Message]
    tools: _List[dict[str, Any]] | None = None
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    add_special_tokens: bool = False
    chat_template_kwargs: dict[str, Any] | None = None


class Text(Body):
    prompt: str
    add_special_tokens: bool = True


class StreamOptions(BaseModel):
    include_usage: bool | None = False
    continuous_usage_stats: bool | None = False


class Sampling(Body):
    max_tokens: int | None = None
    min_tokens: int = Field(0, ge=0)
    ignore_eos: bool = False
    n: int | None = Field(1, ge=1, le=MAX_CHOICES)
    stream: bool | None = False
    stream_options: StreamOptions | None = None
    priority: int = 0
    session_id: str | None = None
    cache_salt: str | None = None

    @model_validator(mode="after")
    def _check_stream_options(self) -> Self:
        if self.stream_options and self.stream_options.model_fields_set and not self.stream:
            raise ValueError("Stream options can only be defined when `stream=True`.")
        return self

    @property
    def token_limit(self) -> int | None:
        return self.max_tokens


class Completion(Sampling):
    prompt: str | _List[int] | _List[str] | _List[_List[int]]
    add_special_tokens: bool = True

    @property
    def token_limit(self) -> int:
        return 16 if self.max_tokens is None else self.max_tokens


class Chat(Sampling, Conversation):
    max_completion_tokens: int | None = None

    @property
    def token_limit(self) -> int | None:
        return self.max_tokens if self.max_completion_tokens is None else self.max_completion_tokens


class Tokenize(Body):
    """It is also a `Text`, or with `messages` a `Conversation`."""

    messages: Any = None
    return_token_strs: bool | None = False
