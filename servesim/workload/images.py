"""Images in prompts. How many tokens one becomes is the model's affair, and so comes last."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from servesim.errors import InputError
from servesim.options.base import MAX_TOKENS
from servesim.options.traffic import Traffic
from servesim.workload.requests import Images, Workload

Encoder = Callable[[int, int], tuple[int, int]]
"""From an image's width and height to the views that it is cut into, and their summed tokens."""


def flagged_images(traffic: Traffic, requests: int) -> Images | None:
    """Those that `traffic` gives to every request."""
    if not traffic.images_per_request:
        traffic.refuse("image_size", because="without --images-per-request")
        return None
    values = (traffic.images_per_request, *traffic.image_sides(), 0, 0)
    return Images(*(np.full(requests, value) for value in values))


def encoded(images: Images, encoder: Encoder) -> Images:
    """With the views and tokens that `encoder` makes of them."""
    sizes, place = np.unique(images.width << 32 | images.height, return_inverse=True)
    each = [encoder(*divmod(size, 1 << 32)) if size else (0, 0) for size in sizes.tolist()]
    views, tokens = np.array(each)[place].T * images.count_
    return images._replace(views=views, tokens=tokens)


def with_image_tokens(workload: Workload, encoder: Encoder) -> Workload:
    """Prompts with this encoder's tokens for their images, in place of any other's."""
    if workload.images is None:
        return workload
    images = encoded(workload.images, encoder)
    prompts = workload.input_tokens - workload.images.tokens + images.tokens
    if prompts.max() > MAX_TOKENS:
        raise InputError(
            f"With their images, prompts would reach {prompts.max():,} tokens, over the limit of "
            f"{MAX_TOKENS:,}. Give fewer or smaller images."
        )
    return replace(workload, input_tokens=prompts, images=images)
