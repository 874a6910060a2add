"""The routes answer as vLLM's do, to good requests and to bad ones."""

import base64
import gzip
import socket
from contextlib import suppress
from io import BytesIO

import pytest
from PIL import Image

from servesim import InputError, Server, Traffic, simulate
from servesim.model.load import load_model
from servesim.server.protocol import MAX_BODY_BYTES
from tests.server.client import parsed_stream

COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello there"}]


def counts(document):
    usage = document["usage"]
    assert usage["total_tokens"] == usage["prompt_tokens"] + usage["completion_tokens"]
    return usage["prompt_tokens"], usage["completion_tokens"]


def image_part(width, height):
    file = BytesIO()
    Image.new("RGB", (width, height)).save(file, "PNG")
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def test_a_stream_has_the_whole_reply_a_token_at_a_time(client):
    whole = client.complete([1, 2, 3], 600)
    assert (whole["object"], whole["model"]) == ("text_completion", "llama-3.1-8b")
    body = {"prompt": [1, 2, 3], "max_tokens": 600, "stream_options": {"include_usage": True}}
    *chunks, last = client.chunks(COMPLETIONS, body)
    choices = [chunk["choices"][0] for chunk in chunks]
    assert "".join(choice["text"] for choice in choices) == whole["choices"][0]["text"]
    assert [choice["finish_reason"] for choice in choices] == [None] * 599 + ["length"]
    assert last["choices"] == []
    assert counts(last) == counts(whole) == (3, 600)
    assert len({chunk["id"] for chunk in chunks}) == 1


def test_a_chat_stream_opens_with_the_role_and_can_count_as_it_goes(client):
    body = {"messages": HELLO, "max_completion_tokens": 3, "max_tokens": 9}
    whole = client.json(CHAT, body, {"X-Request-Id": "mine"})
    assert (whole["object"], whole["id"]) == ("chat.completion", "chatcmpl-mine")
    options = {"include_usage": True, "continuous_usage_stats": True}
    *chunks, _ = client.chunks(CHAT, body | {"stream_options": options})
    assert {chunk["object"] for chunk in chunks} == {"chat.completion.chunk"}
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    assert deltas[0] == {"role": "assistant", "content": ""}
    assert "".join(d["content"] for d in deltas) == whole["choices"][0]["message"]["content"]
    assert [counts(chunk)[1] for chunk in chunks] == [0, 1, 2, 3]
    assert "usage" not in client.chunks(CHAT, body)[-1]


def test_several_prompts_and_replies_are_numbered_as_in_vllm(client):
    whole = client.complete([[1, 2], [3, 4, 5]], 5, n=2)
    assert [choice["index"] for choice in whole["choices"]] == [0, 1, 2, 3]
    assert counts(whole) == (5, 20)
    texts = [""] * 4
    for chunk in client.chunks(
        COMPLETIONS, {"prompt": [[1, 2], [3, 4, 5]], "max_tokens": 5, "n": 2}
    ):
        texts[chunk["choices"][0]["index"]] += chunk["choices"][0]["text"]
    assert texts == [choice["text"] for choice in whole["choices"]]
    assert texts[0] != texts[1]


@pytest.mark.parametrize(
    ("output_len", "body", "tokens", "reason"),
    [
        (None, {"prompt": [1] * 10}, 16, "length"),
        (None, {"prompt": [1] * 10, "max_tokens": 300}, 300, "length"),
        (None, {"prompt": [1] * 500, "max_tokens": 300}, 12, "length"),
        (None, {"messages": HELLO}, 256, "stop"),
        (None, {"messages": HELLO, "ignore_eos": True}, "the rest", "length"),
        ("20", {"prompt": [1], "max_tokens": 300}, 20, "stop"),
        ("20", {"prompt": [1], "max_tokens": 300, "min_tokens": 50}, 50, "stop"),
        ("20", {"prompt": [1], "max_tokens": 300, "ignore_eos": True}, 300, "length"),
        ("20:40", {"prompt": [1], "max_tokens": 10}, 10, "length"),
    ],
)
def test_where_a_reply_ends(start, output_len, body, tokens, reason):
    client = start(max_model_len=512, output_len=output_len)
    whole = client.json(CHAT if "messages" in body else COMPLETIONS, body)
    prompt, output = counts(whole)
    assert output == (512 - prompt if tokens == "the rest" else tokens)
    assert whole["choices"][0]["finish_reason"] == reason


def test_replies_spread_over_a_range_of_lengths(start):
    whole = start(output_len="20:23").complete([[id_] for id_ in range(60)], 99)
    assert {len(choice["text"].split()) for choice in whole["choices"]} == {20, 21, 22, 23}


def test_a_stream_interval_gathers_all_but_the_first_token(start):
    chunks = start(stream_interval=4).chunks(COMPLETIONS, {"prompt": "a", "max_tokens": 11})
    assert [len(chunk["choices"][0]["text"].split()) for chunk in chunks] == [1, 4, 4, 2]


def test_http_1_0_gets_a_stream_without_chunk_marks(start):
    body = b'{"prompt": "a", "max_tokens": 20, "stream": true}'
    with socket.create_connection(start(speedup=1).address) as connection:
        head = f"POST {COMPLETIONS} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n"
        connection.sendall(head.encode() + body)
        with connection.makefile(newline="") as response:
            assert len(parsed_stream(response.read().partition("\r\n\r\n")[2])) == 20


def chat_with(part):
    return {"messages": [{"role": "user", "content": [part]}]}


BAD_REQUESTS = [
    (COMPLETIONS, b"{not json", 400, "Bad Request", "Invalid JSON"),
    (COMPLETIONS, b"", 400, "Bad Request", "Invalid JSON"),
    (COMPLETIONS, b"[]", 400, "Bad Request", "object"),
    (COMPLETIONS, b"[" * 100_000, 400, "Bad Request", "Invalid JSON"),
    (COMPLETIONS, b'{"prompt": "\xff"}', 400, "Bad Request", "Invalid JSON"),
    (COMPLETIONS, b'{"prompt": "\\ud800"}', 400, "Bad Request", "Invalid JSON"),
    (COMPLETIONS, {}, 400, "Bad Request", "body.prompt"),
    (COMPLETIONS, {"prompt": [1, "a"]}, 400, "Bad Request", "body.prompt"),
    (COMPLETIONS, {"prompt": "a", "max_tokens": "x"}, 400, "Bad Request", "body.max_tokens"),
    (COMPLETIONS, {"prompt": "a", "n": 0}, 400, "Bad Request", "body.n"),
    (
        CHAT,
        {"messages": HELLO, "stream_options": {"include_usage": True}},
        400,
        "Bad Request",
        "stream=True",
    ),
    (COMPLETIONS, {"prompt": "a", "model": "other"}, 404, "NotFoundError", "`other` does not"),
    ("/tokenize", {"prompt": "a", "model": "other"}, 404, "NotFoundError", "`other` does not"),
    (COMPLETIONS, {"prompt": ""}, 400, "BadRequestError", "empty"),
    (COMPLETIONS, {"prompt": []}, 400, "BadRequestError", "empty"),
    (COMPLETIONS, {"prompt": [-1]}, 400, "BadRequestError", "out of vocabulary"),
    (COMPLETIONS, {"prompt": [10**30]}, 400, "BadRequestError", "out of vocabulary"),
    (COMPLETIONS, {"prompt": [1] * 4096}, 400, "BadRequestError", "context length is 4096"),
    (COMPLETIONS, {"prompt": [[1], [1] * 5000], "stream": True}, 400, "BadRequestError", "5000"),
    (COMPLETIONS, {"prompt": "word " * 2_000_000}, 400, "BadRequestError", "context length"),
    (COMPLETIONS, {"prompt": "a", "max_tokens": 0}, 400, "BadRequestError", "at least 1"),
    (COMPLETIONS, {"prompt": "a", "max_tokens": 10**30}, 400, "BadRequestError", "max_model_len"),
    (COMPLETIONS, {"prompt": "a", "min_tokens": 17}, 400, "BadRequestError", "min_tokens"),
    (COMPLETIONS, {"prompt": "a", "priority": 2**31}, 400, "BadRequestError", "priority"),
    (COMPLETIONS, {"prompt": ["a"] * 600, "n": 2}, 400, "BadRequestError", "1024 replies"),
    (CHAT, {"messages": []}, 400, "BadRequestError", "non-empty"),
    (CHAT, chat_with(image_part(8, 8)), 400, "BadRequestError", "not a multimodal"),
    (CHAT, chat_with({"type": "input_audio"}), 400, "BadRequestError", "input_audio"),
    (COMPLETIONS, b" " * (MAX_BODY_BYTES + 1), 413, "Request Entity Too Large", "size"),
    (COMPLETIONS, None, 405, "Method Not Allowed", ""),
    ("/v1/embeddings", {}, 404, "Not Found", ""),
]


@pytest.mark.parametrize("case", range(len(BAD_REQUESTS)))
def test_a_bad_request_gets_vllm_s_error_and_the_server_goes_on(client, case):
    path, body, status, kind, cause = BAD_REQUESTS[case]
    error = client.json(path, body, status=status)["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    assert (error["type"].replace("Content", "Request Entity"), error["code"]) == (kind, status)
    assert cause in error["message"]
    assert len(error["message"]) < 400
    assert counts(client.complete("a b")) == (2, 4)
    client.wait_for("vllm:kv_cache_usage_perc", lambda usage: usage == 0)


@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Length: many\r\n\r\n",
        b"Long: " + b"a" * 100_000 + b"\r\n\r\n",
        b"Content-Length: 2\r\nContent-Encoding: gzip\r\n\r\n{}",
        b"Transfer-Encoding: chunked\r\n\r\nxyz\r\n",
        b"Content-Length: 99\r\n\r\n{",
    ],
    ids=["length", "header", "gzip", "chunk", "cut short"],
)
def test_broken_http_leaves_no_traceback(client, caplog, rest):
    with socket.create_connection(client.address) as connection, suppress(ConnectionError):
        connection.sendall(b"POST /v1/completions HTTP/1.1\r\nHost: a\r\n" + rest)
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(12)[9:] in (b"400", b"")
    assert counts(client.complete("a b")) == (2, 4)
    assert "Traceback" not in caplog.text


def test_a_body_is_measured_once_it_is_unpacked(client):
    packed = gzip.compress(b" " * (MAX_BODY_BYTES + 1), 1)
    client.json(COMPLETIONS, packed, {"Content-Encoding": "gzip"}, status=413)


def test_a_prompt_that_the_kv_pool_cannot_hold_is_refused(start):
    client = start(engine="sglang", num_gpu_blocks_override=8, block_size=16, max_model_len=4096)
    refusal = client.json(COMPLETIONS, {"prompt": [1] * 200}, status=400)
    assert "KV cache" in refusal["error"]["message"]


def test_a_key_guards_v1_alone(start):
    client = start(api_key="sésame")
    for header in ("", "Bearer", "Bearer other", "Basic sésame"):
        headers = {"Authorization": header.encode()}
        assert client.json("/v1/models", None, headers, status=401) == {"error": "Unauthorized"}
    client.json(COMPLETIONS, {"prompt": "a"}, status=401)
    client.json("/%761/models", status=401)
    client.json(COMPLETIONS, {"prompt": "a"}, {"Authorization": "bearer sésame".encode()})
    assert client.send("/health") == (200, "")
    assert client.metric("vllm:request_success_total") == 1


@pytest.mark.parametrize(
    ("options", "listed", "accepted", "unknown"),
    [
        ({}, ["llama-3.1-8b"], "meta-llama/Llama-3.1-8B-Instruct", "qwen3-8b"),
        ({"served_model_name": ("a", "b")}, ["a", "b"], "b", "llama-3.1-8b"),
        ({"model": "", "command": "vllm serve Qwen/Qwen3-8B"}, ["Qwen/Qwen3-8B"], "qwen3-8b", "a"),
        (
            {
                "model": "",
                "command": "vllm serve Qwen/Qwen3-8B --served-model-name a --host 0.0.0.0",
            },
            ["a"],
            "a",
            "Qwen/Qwen3-8B",
        ),
    ],
)
def test_the_names_that_it_answers_to(start, options, listed, accepted, unknown):
    client = start(**options)
    assert client.address[0] == "127.0.0.1"
    assert [card["id"] for card in client.json("/v1/models")["data"]] == listed
    assert client.complete("a", model=accepted)["model"] == listed[0]
    client.json(COMPLETIONS, {"prompt": "a", "model": unknown}, status=404)


def test_an_image_counts_as_the_model_s_tokens_and_is_never_fetched(start, tmp_path):
    client = start(model="gemma-3-27b", gpu="h200", record=tmp_path / "trace.csv")
    text = counts(client.json(CHAT, chat_with("") | {"max_tokens": 1}))[0]
    whole = client.json(CHAT, chat_with(image_part(640, 480)) | {"max_tokens": 1})
    assert counts(whole)[0] == text + load_model("gemma-3-27b").views(640, 480).tokens
    for url, cause in ((f"{client.url}/health", "data:"), ("data:image/png;base64,AAAA", "PNG")):
        part = {"type": "image_url", "image_url": {"url": url}}
        assert cause in client.json(CHAT, chat_with(part), status=400)["error"]["message"]
    ttft_s = client.metric("vllm:time_to_first_token_seconds_sum")
    client.running.stop()
    run = simulate(Server(model="gemma-3-27b", gpu="h200"), Traffic(trace=tmp_path / "trace.csv"))
    assert run.requests["ttft_ms"].sum() / 1e3 == pytest.approx(ttft_s)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"host": ""}, "--host is empty"),
        ({"api_key": ""}, "--api-key is empty"),
        ({"speedup": 0}, "--speedup"),
        ({"output_len": "9:1"}, "--output-len"),
        ({"record": "trace.txt"}, "End its name in .csv"),
        ({"record": "no/such/trace.csv"}, "no folder"),
        ({"tokenizer": "./no/such/folder"}, "no folder"),
    ],
)
def test_bad_options_are_refused_before_it_listens(start, options, cause):
    with pytest.raises(InputError, match=cause):
        start(**options)


def test_a_port_in_use_is_refused_and_leaves_no_file(start, client, tmp_path):
    with pytest.raises(InputError, match="already in use"):
        start(port=client.address[1], record=tmp_path / "trace.csv")
    assert not list(tmp_path.iterdir())
