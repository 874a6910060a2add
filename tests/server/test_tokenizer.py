"""Text becomes the tokenizer's tokens, and what prompts share is found in the cache."""

import json
import shutil

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from servesim import InputError
from servesim.files.bundled import MODEL_SPECS, bundled
from servesim.server.tokenizer import given_tokenizer

CHAT, TEXT = "/v1/chat/completions", "tell me about the long road"


def cached(document):
    return document["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_tokens_are_those_of_the_tokenizer_and_its_template(start, tokenizer_folder):
    client = start(tokenizer=tokenizer_folder, max_model_len=4096)
    tokenizer = Tokenizer.from_file(str(tokenizer_folder / "tokenizer.json"))
    encoding = tokenizer.encode(TEXT)
    assert client.json("/tokenize", {"prompt": TEXT, "return_token_strs": True}) == {
        "count": 7,
        "max_model_len": 4096,
        "tokens": encoding.ids,
        "token_strs": encoding.tokens,
    }
    assert client.complete(TEXT)["usage"]["prompt_tokens"] == 7
    assert client.complete(TEXT, add_special_tokens=False)["usage"]["prompt_tokens"] == 6
    assert client.complete(" road" * 3000)["usage"]["prompt_tokens"] == 3001

    parts = [{"type": "text", "text": "tell me"}, {"type": "text", "text": "about"}]
    variables = {"opening": "hills", "chat_template": "mine", "tokenize": True}
    body = {"messages": [{"role": "user", "content": parts}], "chat_template_kwargs": variables}
    text = "<turn>user\ntell me\nabout<turn>assistant\nhills"
    ids = tokenizer.encode(text, add_special_tokens=False).ids
    assert client.json("/tokenize", body)["tokens"] == ids
    assert client.json(CHAT, body)["usage"]["prompt_tokens"] == len(ids)
    assert client.json(CHAT, body | {"tools": [{"a": 1}]})["usage"]["prompt_tokens"] > len(ids)
    refusal = client.json(CHAT, {"messages": [{"role": "robot"}]}, status=400)
    assert "No robots" in refusal["error"]["message"]


@pytest.mark.parametrize("is_real", [True, False])
def test_a_chat_s_next_turn_finds_the_prompt_and_the_reply_cached(start, tokenizer_folder, is_real):
    client = start(tokenizer=tokenizer_folder if is_real else None, block_size=16)
    messages = [{"role": "user", "content": TEXT * 20}]
    first = client.json(CHAT, {"messages": messages, "max_tokens": 100})
    reply = first["choices"][0]["message"]
    body = {"prompt": reply["content"], "add_special_tokens": False}
    assert client.json("/tokenize", body)["count"] == 100
    messages += [reply, {"role": "user", "content": TEXT}]
    second = client.json(CHAT, {"messages": messages, "max_tokens": 1})
    assert cached(first) == 0
    assert cached(second) == (first["usage"]["total_tokens"] - 1) // 16 * 16


def test_only_a_shared_start_with_the_same_salt_is_a_hit(start):
    client, shared = start(block_size=16), list(range(100))
    assert cached(client.complete([*shared, 1])) == 0
    assert cached(client.complete([*shared, 2])) == 96
    assert cached(client.complete([*shared[:40], 7, *shared[41:]])) == 32
    assert cached(client.complete(shared[16:])) == 0
    assert cached(client.complete(shared, cache_salt="tenant")) == 0
    assert client.metric("vllm:prefix_cache_hits_total") == 96 + 32
    assert client.metric("vllm:prefix_cache_queries_total") == 101 + 101 + 100 + 84 + 100


def test_the_tokenizer_beside_a_model_is_the_default(start, tokenizer_folder, tmp_path):
    assert "estimated" in start().running.notes[-1]
    folder = shutil.copytree(tokenizer_folder, tmp_path / "model")
    spec = shutil.copy(bundled(MODEL_SPECS)["qwen3-8b"], folder)
    assert start(model=spec).json("/tokenize", {"prompt": TEXT})["tokens"][0] == 0


def test_the_tokenizer_in_the_hub_s_cache_is_the_default(start, tokenizer_folder, monkeypatch):
    files = {"Qwen/Qwen3-8B": str(tokenizer_folder / "tokenizer.json")}
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda id_, _: files.get(id_))
    assert start(model="qwen3-8b").json("/tokenize", {"prompt": TEXT})["tokens"][0] == 0


def test_a_bare_tokenizer_file_will_do(start, tmp_path):
    tokenizer = Tokenizer(models.WordLevel({"[UNK]": 0, "yes": 1, "no": 2}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    client = start(tokenizer=tmp_path / "tokenizer.json")
    whole = client.json(CHAT, {"messages": [{"role": "user", "content": "no"}], "max_tokens": 4})
    assert sorted(whole["choices"][0]["message"]["content"].split()) == ["no", "no", "yes", "yes"]


@pytest.mark.parametrize(
    "files", [{}, {"tokenizer.json": "{"}, {"config.json": json.dumps({"model_type": "qwen2"})}]
)
def test_a_folder_without_a_sound_tokenizer_is_refused(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match="tokenizer"):
        given_tokenizer(tmp_path, 1000)
