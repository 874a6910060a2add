"""Measures `servesim serve`, on Linux with two free cores. It exits with 1 if a target is missed.

    python benchmarks/serve.py [streaming] [memory] [clients] [--clients FOLDER]...

With no part named it runs them all. A FOLDER holds the program vllm, aiperf or guidellm.
"""

import argparse
import asyncio
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from itertools import count, islice
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit
from urllib.request import urlopen

import numpy as np
from serve_clients import CLIENTS, GPU, MODEL, agree, folder_with, seen_and_simulated, started

from servesim import Server, Traffic, simulate
from servesim.workload.histogram import Histogram

CONNECTIONS, TOKENS_PER_S, LATENESS_MS = 500, 20_000, 10
SETTLING_S, STREAMING_S = 10, 20
MEMORY_GROWTH = 0.1


class Client(asyncio.Protocol):
    """Sends one request after another on a connection, and reads as cheaply as it can."""

    def __init__(self, requests: Iterator[bytes]) -> None:
        self.requests, self.frames, self.tail = requests, 0, b""
        self.closed = asyncio.Event()

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        self.send()

    def send(self) -> None:
        if request := next(self.requests, None):
            self.transport.write(request)
        else:
            self.transport.close()

    def data_received(self, data: bytes) -> None:
        self.frames += data.count(b'"choices"')
        self.tail = (self.tail + data[-32:])[-32:]
        if self.tail.endswith((b"\r\n0\r\n\r\n", b'"kv_transfer_params": null}')):
            self.send()

    def connection_lost(self, _error: Exception | None) -> None:
        self.closed.set()


def post(path: str, body: dict) -> bytes:
    data = json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data


async def connect(url: str, connections: int, requests: Iterator[bytes]) -> list[Client]:
    address, loop = urlsplit(url), asyncio.get_running_loop()
    clients = [Client(requests) for _ in range(connections)]
    for client in clients:
        await loop.create_connection(lambda c=client: c, address.hostname, address.port)
    return clients


def scrape(url: str) -> dict[str, float]:
    with urlopen(f"{url}/metrics") as page:
        lines = [line for line in page.read().decode().splitlines() if line[0] != "#"]
    return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines)}


def give_each_a_core(server_pid: int) -> None:
    first, second, *_ = sorted(os.sched_getaffinity(os.getppid()))
    for thread in Path(f"/proc/{server_pid}/task").iterdir():
        os.sched_setaffinity(int(thread.name), {first})
    os.sched_setaffinity(0, {second})


def streaming(_: argparse.Namespace) -> bool:
    """All connections share one batch, so each step's 500 tokens are due at the same instant."""
    load = Traffic(
        input_len="128",
        output_len="200:600",
        concurrency=CONNECTIONS,
        num_requests=5000,
        steady_state=True,
    )
    simulated = simulate(Server(model=MODEL, gpu=GPU), load).metrics["output_throughput"]
    random = Random(0)

    def request(_: int) -> bytes:
        prompt = random.choices(range(50_000), k=128)
        body = {"prompt": prompt, "max_tokens": random.randint(200, 600), "stream": True}
        return post("/v1/completions", body)

    async def measure(url: str) -> dict[str, float]:
        clients = await connect(url, CONNECTIONS, map(request, count()))
        marks = []
        for seconds in (SETTLING_S, STREAMING_S):
            await asyncio.sleep(seconds)
            marks.append(
                scrape(url) | {"s": time.monotonic(), "frames": sum(c.frames for c in clients)}
            )
        return {name: marks[1][name] - value for name, value in marks[0].items()}

    with started("--speedup", 1.03 * TOKENS_PER_S / simulated) as (url, server):
        give_each_a_core(server.pid)
        grown = asyncio.run(measure(url))
    buckets = {
        name.split('"')[1]: n for name, n in grown.items() if "lateness_seconds_bucket" in name
    }
    total_s = grown["servesim:token_lateness_seconds_sum"]
    lateness = Histogram(np.array([*buckets], float), np.array([*buckets.values()]), total_s)
    rate, p99_ms = grown["frames"] / grown["s"], lateness.quantile(0.99) * 1e3
    print(
        f"streaming: {rate:,.0f} tokens/s over {CONNECTIONS} connections, on "
        f"{grown['process_cpu_seconds_total'] / grown['s']:.0%} of a core. Lateness: mean "
        f"{lateness.mean * 1e3:.1f} ms, p99 {p99_ms:.1f} ms."
    )
    return rate >= TOKENS_PER_S and p99_ms < LATENESS_MS


def memory(arguments: argparse.Namespace) -> bool:
    """Chats and completions, streamed and not, with sessions, shared prefixes and a recording."""
    random, total = Random(0), arguments.requests

    def request(number: int) -> bytes:
        text = f"{number % 100} " + "shared words " * 40 + f"{number} " * random.randint(1, 40)
        body = {"max_tokens": random.randint(1, 32), "stream": number % 3 == 0}
        if number % 2:
            return post("/v1/completions", body | {"prompt": text})
        messages = [{"role": "user", "content": text}]
        return post(
            "/v1/chat/completions", body | {"messages": messages, "session_id": str(number)}
        )

    async def send(url: str, requests: Iterator[bytes]) -> dict[str, float]:
        for client in await connect(url, 64, requests):
            await client.closed.wait()
        return scrape(url)

    requests, start = map(request, range(total)), time.monotonic()
    with (
        TemporaryDirectory() as folder,
        started("--speedup", 1000, "--record", f"{folder}/trace.parquet") as (url, _),
    ):
        early = asyncio.run(send(url, islice(requests, total // 10)))
        late = asyncio.run(send(url, requests))
        seconds = time.monotonic() - start
    served = sum(n for name, n in late.items() if name.startswith("vllm:request_success"))
    before, after = (each["process_resident_memory_bytes"] / 1e6 for each in (early, late))
    print(
        f"memory: {before:.1f} MB after {total // 10:,} requests and {after:.1f} MB after "
        f"{served:,.0f} ({after / before - 1:+.1%}), in {seconds:.0f} s, at "
        f"{late['process_cpu_seconds_total'] / served * 1e6:.0f} µs of the server's CPU each."
    )
    return served == total and after <= before * (1 + MEMORY_GROWTH)


def clients(arguments: argparse.Namespace) -> bool:
    met = True
    for name in CLIENTS:
        programs = folder_with(name, arguments.clients)
        if not (programs or name == "openai"):
            print(f"{name}: not run, as no --clients folder has it.")
            continue
        with TemporaryDirectory() as folder:
            seen, simulated = seen_and_simulated(name, programs, 1, Path(folder))
        print(
            f"{name}: mean TTFT {seen[0]:.1f} ms against {simulated[0]:.1f} simulated, mean TPOT "
            f"{seen[1]:.3f} ms against {simulated[1]:.3f} ({seen[1] / simulated[1] - 1:+.1%})."
        )
        met &= agree(seen, simulated)
    return met


# Streaming goes last, as it leaves this process on one core.
PARTS: dict[str, Callable[[argparse.Namespace], bool]] = {
    "clients": clients,
    "memory": memory,
    "streaming": streaming,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--clients", type=Path, action="append", default=[], metavar="FOLDER")
    parser.add_argument("--requests", type=int, default=1_000_000, help="for memory")
    arguments = parser.parse_args()
    if unknown := {*arguments.parts} - {*PARTS}:
        parser.error(f"there is no part '{unknown.pop()}'")
    missed = []
    for name, part in PARTS.items():
        if name in (arguments.parts or PARTS):
            print(f"(load average {os.getloadavg()[0]:.1f})")
            missed += [] if part(arguments) else [name]
    if missed:
        print(f"Targets missed: {', '.join(missed)}.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
