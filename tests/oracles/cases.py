"""Seeded runs for the engines' schedulers, and the comparison of their steps with ours."""

import random

import numpy as np

from servesim.engine import Adapters
from servesim.workload.requests import Labels
from tests.engine.toys import cluster, ms, serve, workload

CONTEXT = 1024


def case(engine, seed):
    """The seed's low bits choose whether KV or slots bind, shared prefixes, and overlap."""
    draw = random.Random(seed)
    kv_binds, shares, overlap = (bool(seed >> bit & 1) for bit in range(3))
    size = draw.choice([4, 16, 16, 64] if engine == "vllm" else [1, 1, 1, 16])
    longest_output = 120 if engine == "vllm" else 30  # SGLang's steps take milliseconds.
    prefixes, gap_ms = [draw.randint(1, 300) for _ in range(3)], draw.choice([0, 5, 40])
    requests, now_ms = [], 0.0
    for _ in range(draw.randint(5, 20)):
        now_ms += gap_ms and draw.randint(0, gap_ms) + 0.013  # Never at a step's very end.
        request = [round(now_ms, 3), draw.randint(1, 400), draw.randint(1, longest_output)]
        if shares and draw.random() < 0.8:
            prefix = draw.randrange(3)
            request[1] = prefixes[prefix] + draw.randint(1, 200)
            request += [prefix, prefixes[prefix]]
        requests.append(request)
    settings = {
        "token_budget": draw.choice([64, 256, 2048]),
        "max_seqs": draw.choice([16, 64]) if kv_binds else draw.randint(2, 8),
        "max_model_len": CONTEXT,
        "num_blocks": (draw.randint(1030, 2000) if kv_binds else 20_000) // size + 1,
        "block_size": size,
        "prefix_caching": draw.random() < 0.85,
        "overlap": overlap,
    }
    return {"requests": requests, "settings": settings}


def priority_case(engine, seed):
    """The same runs, with priorities that are near enough to preempt under SGLang or are not."""
    plain, draw = case(engine, seed), random.Random(-seed)
    values = draw.choice([[0, 1], [0, 1, 2, 2], [0, 5, 20, 20]])
    priorities = [draw.choice(values) for _ in plain["requests"]]
    return plain | {"priorities": priorities}


def adapter_case(engine, seed):
    """The same runs, where most requests have one of four LoRA adapters."""
    plain, draw = case(engine, seed), random.Random(-seed)
    adapters = [draw.randint(-1, 3) for _ in plain["requests"]]
    return plain | {"adapters": adapters, "max_loras": draw.randint(1, 3)}


CASES = {"plain": case, "priority": priority_case, "adapter": adapter_case}


def summary(trace):
    """For each step: its requests, the tokens that they had computed, and those that it adds."""
    sums = [[len(step), *np.sum(step, axis=0)[1:].tolist()] for step in trace["steps"]]
    return {"steps": sums, "finish_ms": [round(each, 3) for each in trace["finish_ms"]]}


def our_summary(engine, case):
    requests, size = case["requests"], case["settings"]["block_size"]
    ids = [[r[3] * CONTEXT + at for at in range(r[4] // size)] if r[3:] else [] for r in requests]
    lengths = [(prompt, output, at_ms) for at_ms, prompt, output, *_ in requests]
    settings, columns = dict(case["settings"]), {}
    if "priorities" in case:
        settings["by_priority"], columns["priorities"] = True, np.array(case["priorities"])
    if slots := case.get("max_loras"):
        settings["adapters"] = Adapters(slots=slots, cpu_slots=slots)
        columns["adapters"] = Labels(np.array(case["adapters"]))
    records = serve(
        cluster(scheduler=engine, projects_decodes=True, **settings),
        workload(*lengths, ids=ids if any(ids) else None, tokens_per_id=size, **columns),
    )
    pool, steps = records.pools[0], []
    for number, batch in enumerate(pool.batches):
        chunks, decodes = pool.chunks[pool.chunks["batch"] == number], int(batch["decodes"])
        for repeat in range(batch["steps"]):
            before = batch["context"] + (repeat - 1) * decodes + chunks["past"].sum()
            steps.append(
                [decodes + len(chunks), int(before), decodes + int(chunks["tokens"].sum())]
            )
    return {"steps": steps, "finish_ms": [round(each, 3) for each in ms(records, "finish")]}
