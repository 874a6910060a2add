"""Any narrow format in plain torch: a code for each value, and a bf16 scale for each group.

A table turns each byte of codes back into its values, so no device needs the format's arithmetic.
"""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from servesim.measure.tensors import BF16, fused, padded
from servesim.ops import Quant

E2M1 = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0]
NARROW = [quant for quant in Quant if quant != Quant.BF16]

Packed = tuple[Tensor, Tensor]


def packer(quant: Quant, like: Tensor) -> Callable[[Tensor], Packed]:
    """Gives a tensor's bytes `[..., groups, bytes]` and its scales `[..., groups, 1]`."""
    levels = torch.tensor(_levels(quant), device=like.device)
    edges, top = (levels[1:] + levels[:-1]) / 2, _levels(quant)[-1]
    return partial(fused(pack, like), edges=edges, top=top, group=_group(quant), bits=quant.bits)


def unpacker(quant: Quant, like: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    """Gives the values again in bf16, for a tensor as wide as `like`."""
    levels = torch.tensor(_levels(quant), dtype=BF16, device=like.device)
    table = torch.cartesian_prod(levels, levels) if quant.bits == 4 else levels[:, None]
    return partial(fused(unpack, like), table=table, width=like.shape[-1])


def pack(x: Tensor, edges: Tensor, top: float, group: int, bits: int) -> Packed:
    groups = torch.unflatten(padded(x, -1, group), -1, (-1, group))
    scales = groups.abs().amax(-1, keepdim=True).clamp(min=1e-10) / top
    codes = torch.bucketize(groups.float() / scales, edges, out_int32=True).to(torch.uint8)
    return codes[..., 0::2] * 16 + codes[..., 1::2] if bits == 4 else codes, scales


def unpack(codes: Tensor, scales: Tensor, table: Tensor, width: int) -> Tensor:
    return (F.embedding(codes.int(), table).flatten(-2) * scales).flatten(-2)[..., :width]


def _group(quant: Quant) -> int:
    if quant.startswith("nvfp4"):
        return 16
    return 32 if quant.startswith("mx") or quant == Quant.INT4 else 128


def _levels(quant: Quant) -> list[float]:
    """The values that its codes stand for, ascending."""
    if quant.startswith("int"):
        return [float(code - 2 ** (quant.bits - 1)) for code in range(2**quant.bits)]
    if quant.bits == 4:
        return sorted([*E2M1, *(-value for value in E2M1)])
    return sorted(torch.arange(256).byte().view(torch.float8_e4m3fn).float().nan_to_num().tolist())
