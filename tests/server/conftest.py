import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from servesim.options.server import Server
from servesim.options.serving import Serving
from servesim.server.serving import serve
from tests.server.client import Client

CHAT_TEMPLATE = (
    "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}"
    "{% if m.role == 'robot' %}{{ raise_exception('No robots.') }}{% endif %}"
    "<turn>{{ m.role }}\n{{ m.content | trim }}{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{{ opening }}{% endif %}"
)


def _start(stack, **options):
    """Options go to `Server` or `Serving` by name."""
    options = {"model": "llama-3.1-8b", "gpu": "h100", "port": 0, "speedup": 1000} | options
    running = serve(Server.taken_from(options), Serving.taken_from(options))
    assert options.keys() <= {*Server.__dataclass_fields__, *Serving.__dataclass_fields__}
    client = Client(stack.enter_context(running).url)
    client.running = running
    return client


@pytest.fixture(scope="module", autouse=True)
def _empty_hub_cache():
    """A tokenizer that this machine happens to have would change the counts."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
        yield


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda **options: _start(stack, **options)


@pytest.fixture
def clock(monkeypatch):
    """The server's wall clock, which stands still until a test moves its `s`."""
    clock = SimpleNamespace(s=0.0)
    for module in ("app", "driver"):
        monkeypatch.setattr(f"servesim.server.{module}.perf_counter", lambda: clock.s)
    return clock


@pytest.fixture(scope="module")
def client():
    with ExitStack() as stack:
        yield _start(stack, max_model_len=4096)


@pytest.fixture(scope="session")
def tokenizer_folder(tmp_path_factory):
    """A small byte-level BPE, with a start token and a chat template."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(initial_alphabet=alphabet, special_tokens=["<s>", "<turn>"])
    text = "tell me about the long road that goes over these hills and down"
    tokenizer.train_from_iterator([f"{word} {word}" for word in text.split()], trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    folder = tmp_path_factory.mktemp("tokenizer")
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": CHAT_TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder
