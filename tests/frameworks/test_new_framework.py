"""A fourth framework, whole in this file."""

import pytest

from servesim import InputError, Search, Server, Traffic, compare, simulate
from servesim.engine import Limit, Scheduler
from servesim.frameworks import frameworks
from servesim.frameworks.base import Defaults, PoolSpec
from servesim.frameworks.launch import PORT, Command


class OnePromptAtATime(Scheduler):
    allows_skipping = True

    def schedule(self, rank):
        request = (rank.prefilling or rank.waiting)[0]
        if not rank.prefilling:
            if rank.running >= rank.max_running:
                return Limit.REQUEST_SLOTS
            if rank.kv.quote(request)[1] > rank.kv.free:
                return Limit.KV_POOL
        rank.prefill(request, max(1, self.budget_for_prompts(rank)))
        return Limit.TOKEN_BUDGET


@pytest.fixture(autouse=True)
def mine():
    global Mine  # Results are pickled, which finds a class by its name.

    class Mine(PoolSpec, name="mine"):
        scheduler = OnePromptAtATime
        flags = {"max_num_seqs": "--slots"}
        defaults = Defaults(token_budget=4096, max_seqs=96, block_size=8)

        def command(self, setup):
            flags = {"--port": PORT, "--gpus": self.layout.tp, **self.given_flags()}
            return Command(f"mine {setup.checkpoint}", flags)

    yield
    del frameworks()["mine"]


def test_it_simulates_with_its_own_defaults_and_scheduler():
    load = Traffic(input_len="100", output_len="5", num_requests=10)
    run = simulate(Server(model="qwen3-8b", gpu="h100", engine="mine"), load)
    settings = run.to_dict()["settings"]
    assert (settings["engine"], settings["max_num_seqs"], settings["block_size"]) == ("mine", 96, 8)
    assert run.requests["ttft_ms"].nunique() == 10


def test_it_refuses_another_frameworks_setting():
    server = Server(model="qwen3-8b", gpu="h100", engine="mine", recv_interval=5)
    with pytest.raises(InputError, match="--recv-interval does not apply without --engine sglang"):
        simulate(server, Traffic(trace="chat"))


def test_it_is_compared_and_launched():
    search = Search(model="qwen3-8b", gpu="h100", engine="mine", layout="tp=2", max_num_seqs=32)
    load = Traffic(input_len="500", output_len="20", num_requests=300)
    result = compare(search, load, workers=1, sweep=False)
    assert result.winner[0].engine == "mine"
    script = result.launch_command.replace(" \\\n  ", " ")
    assert script.endswith('mine "$MODEL" --port "$PORT" --gpus 2 --slots 32 "$@"')
