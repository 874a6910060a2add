"""The worker of `whole_stack.py`, which times a whole stack of layers."""

from collections.abc import Callable
from statistics import median

import torch
import torch.nn.functional as F
from torch import Tensor

from servesim.measure.harness import Harness, serve
from servesim.measure.runner import PROBLEMS, runners_for
from servesim.measure.tensors import noise, weights
from servesim.measure.timing import samples_s
from servesim.measure.torch_runners.pointwise import add_norm, draw, rotate, silu_and_mul
from servesim.model import attention, feedforward
from servesim.model.spec import ModelSpec
from servesim.ops import Moe, Op, Quant

ROUNDS = 5

Layer = Callable[[Tensor], Tensor]


class StackHarness(Harness):
    def replay_s(self, calls: list[tuple[Op, str, int]]) -> float:
        """`calls` holds each op with its kernel and the number of layers that run it."""
        layers = max(count for _, _, count in calls)
        order = [(op, kernel) for n in range(layers) for op, kernel, count in calls if n < count]
        prepared = [self.prepare(op, kernel).run for op, kernel in order]
        return self._median_s(lambda: [run() is None for run in prepared])

    def forward_s(self, model: ModelSpec, requests: int, new: int, context: int) -> float:
        cpu, (mixer, feed) = self.where, model.blocks
        assert isinstance(mixer, attention.Gqa)
        assert isinstance(feed, feedforward.Mlp | feedforward.RoutedExperts)
        layers: list[tuple[Tensor, Layer]] = []
        for _ in range(model.layers):
            pair = (
                _gqa(mixer, model.hidden, requests, new, context),
                _feed(feed, model.hidden, requests * new),
            )
            layers += [(noise(cpu, model.hidden), layer) for layer in pair]
        embedding, head = (weights(cpu, model.vocabulary, model.hidden) for _ in range(2))
        ids, last_norm = torch.randint(model.vocabulary, (requests * new,)), layers[0][0].clone()

        def forward() -> Tensor:
            x = residual = F.embedding(ids, embedding)
            for norm, layer in layers:
                x, residual = add_norm(x, residual, norm)
                x = layer(x)
            x, _ = add_norm(x[new - 1 :: new], residual[new - 1 :: new], last_norm)
            return draw(F.linear(x, head))

        return self._median_s(forward)

    def _median_s(self, run: Callable[[], object]) -> float:
        return median(median(samples_s(run, self.where)) for _ in range(ROUNDS))


def _gqa(block: attention.Gqa, hidden: int, requests: int, new: int, context: int) -> Layer:
    cpu, heads, kv_heads, dim = torch.device("cpu"), block.heads, block.kv_heads, block.head_dim
    qkv, out = weights(cpu, (heads + 2 * kv_heads) * dim, hidden), weights(cpu, hidden, heads * dim)
    cache, table = noise(cpu, requests, 2 * kv_heads, context, dim), noise(cpu, requests * new, dim)

    def layer(x: Tensor) -> Tensor:
        projected = F.linear(x, qkv).view(len(x), -1, dim)
        q, k = rotate(projected[:, :-kv_heads], table).split([heads, kv_heads], 1)
        kv = torch.cat([k, projected[:, -kv_heads:]], 1).view(requests, new, -1, dim)
        cache[:, :, -new:] = kv.transpose(1, 2)
        q = q.view(requests, kv_heads, -1, dim) if new == 1 else q[None].transpose(1, 2)
        mixed = F.scaled_dot_product_attention(
            q, *cache.chunk(2, 1), None, 0, new > 1, enable_gqa=True
        )
        return F.linear((mixed if new == 1 else mixed.transpose(1, 2)).reshape(len(x), -1), out)

    return layer


def _feed(block: feedforward.Mlp | feedforward.RoutedExperts, hidden: int, tokens: int) -> Layer:
    cpu = torch.device("cpu")
    if isinstance(block, feedforward.Mlp):
        up, down = weights(cpu, 2 * block.width, hidden), weights(cpu, hidden, block.width)
        return lambda x: F.linear(silu_and_mul(F.linear(x, up)), down)
    op = Moe(tokens, hidden, block.width, block.experts, block.top_k, 1, Quant.BF16, block.routing)
    inputs, router = PROBLEMS[Moe].inputs(op, cpu), weights(cpu, block.experts, hidden)
    experts = runners_for(op, arch=0)["torch grouped_mm"].prepare(op, *inputs)

    def layer(x: Tensor) -> Tensor:
        F.linear(x, router)  # Its choice is replaced by one that follows the routing distribution.
        inputs[0].copy_(x)
        output: Tensor = experts.run()
        return output

    return layer


if __name__ == "__main__":
    serve(StackHarness)
