"""Reading the columns by which a trace gives each request's images."""

import numpy as np
import pyarrow.compute as pc

from servesim.files.arrow import to_numpy
from servesim.files.columns import InputTable, matches
from servesim.options.traffic import IMAGE_SIZE, MAX_IMAGE_SIDE, MAX_IMAGES, Traffic
from servesim.workload.images import flagged_images
from servesim.workload.requests import Images, Ints

_COUNT_COLUMNS = ("images", "num_images", "image_count")
_SIZE_COLUMNS = ("image_size", "image_width", "image_height")


def read_images(table: InputTable, traffic: Traffic, inputs: Ints) -> Images | None:
    """The flags stand in for columns that the file lacks. A size without a count is one image."""
    counted, sized = table.find(_COUNT_COLUMNS), table.find(_SIZE_COLUMNS)
    if not (counted or sized):
        return flagged_images(traffic, len(table))
    if sized:
        traffic.refuse("image_size", because=f"to a trace with the column {sized}")
        width, height = _sides(table)
    else:
        sides = traffic.image_sides() if traffic.image_size else (0, 0)
        width, height = (np.full(len(table), side) for side in sides)
    if counted:
        traffic.refuse("images_per_request", because=f"to a trace with the column {counted}")
        count = table.integers(counted, blank=0, low=0, high=MAX_IMAGES)
        remedy = "Fill it in" if sized else "Give --image-size, or add a column image_size"
        table.check(counted, (count > 0) & (width == 0), f"counts images of no size. {remedy}")
    else:
        count = (width > 0) * (traffic.images_per_request or 1)
    if not count.any():
        traffic.refuse("images_per_request", "image_size", because="to a trace without images")
        return None
    tokens = table.integers("image_tokens", blank=0, low=0)
    table.check("image_tokens", tokens > inputs, "is more than the whole prompt")
    has_any = count > 0
    return Images(count, width * has_any, height * has_any, np.zeros_like(count), tokens * has_any)


def _sides(table: InputTable) -> tuple[Ints, Ints]:
    """0 where a row has no image."""
    if "image_size" not in table:
        for name in _SIZE_COLUMNS[1:]:
            if name not in table:
                raise table.missing(name)
        width, height = (
            table.integers(name, blank=0, low=0, high=MAX_IMAGE_SIDE) for name in _SIZE_COLUMNS[1:]
        )
        table.check("image_width", (width == 0) & (height > 0), "is no width of an image")
        table.check("image_height", (height == 0) & (width > 0), "is no height of an image")
        return width, height
    cells = table.strings("image_size", optional=True)
    cells = pc.replace_substring_regex(cells, "^$", "0")
    table.check("image_size", ~matches(cells, IMAGE_SIZE), "is no size. Write it like 1024x768")
    width, height = (
        to_numpy(pc.replace_substring_regex(cells, other_side, "").cast("int64"))
        for other_side in (r"\D.*", r".*\D")
    )
    too_large = np.maximum(width, height) > MAX_IMAGE_SIDE
    table.check("image_size", too_large, f"has a side over the limit of {MAX_IMAGE_SIDE:,}")
    table.check("image_size", (width == 0) != (height == 0), "has a side of 0")
    return width, height
