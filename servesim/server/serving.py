"""Starts a server. The libraries of the `serve` extra are loaded only then."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from servesim.deployment.deployment import Deployment
from servesim.deployment.spec import input_files
from servesim.engine import Cluster, run
from servesim.errors import InputError
from servesim.files.output import check_outputs
from servesim.options.server import Server
from servesim.options.serving import Serving
from servesim.server.names import model_names
from servesim.server.tokenizer import default_tokenizer, given_tokenizer
from servesim.workload.export import trace_suffix
from servesim.workload.requests import Workload

if TYPE_CHECKING:
    from servesim.server.running import RunningServer


def serve(server: Server, serving: Serving | None = None) -> "RunningServer":
    """Answer OpenAI API requests with the timing of `server`. It returns once it listens."""
    if not all(map(find_spec, ("aiohttp", "transformers"))):
        raise InputError("Serving needs more libraries: pip install 'servesim[serve]'.")
    from servesim.server.running import RunningServer

    serving = serving or Serving()
    if serving.record:
        trace_suffix(serving.record)
        check_outputs([serving.record], input_files(server))
    deployment = Deployment(server)
    cluster, names = deployment.cluster(), model_names(server, deployment.spec, serving)
    if names.adapters and not cluster.pools[-1].settings.adapters:
        raise InputError("--lora-modules does not apply without --enable-lora.")
    spec, vocabulary = deployment.spec, deployment.spec.model.vocabulary
    if serving.tokenizer:
        tokenizer = given_tokenizer(serving.tokenizer, vocabulary)
    else:
        tokenizer = default_tokenizer(spec.model_source, names.checkpoints, vocabulary)
    _warm_up(cluster)
    return RunningServer(deployment, serving, names, tokenizer)


def _warm_up(cluster: Cluster) -> None:
    """Step costs are worked out when first needed, which would make the first tokens late."""
    pool = cluster.pools[-1]
    lone = np.geomspace(1, min(pool.settings.max_model_len - 1, 2**15), 60, dtype=np.int64)
    run(cluster, Workload(np.zeros(len(lone)), lone, np.full(len(lone), 2), concurrency=1))
    crowd = min(pool.settings.max_seqs * pool.ranks, 512)
    outputs = np.linspace(2, 128, crowd, dtype=np.int64)
    for prompt in (16, 1024):
        run(cluster, Workload(np.zeros(crowd), np.full(crowd, prompt), outputs))
