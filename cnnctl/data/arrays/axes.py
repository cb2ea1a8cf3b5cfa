"""Matching the axes of a user's array to the network's input, without scrambling any sample."""

import math
from functools import lru_cache

import numpy as np

from cnnctl.core.arrays import Array, Shape, format_shape
from cnnctl.core.errors import InputError
from cnnctl.data.config import ChannelOrder

MAX_IMAGE_CHANNELS = 4
MAX_SIGNAL_CHANNELS = 16


def infer_input(sample: Shape, order: ChannelOrder | None, origin: str) -> Shape:
    """Return the input shape, with channels last, that samples of this shape most likely mean."""
    if len(sample) <= 1:
        return sample or (1,)
    if len(sample) > 3:
        raise InputError(
            f"each sample has shape {sample}, but an input has at most 3 axes: "
            "[height, width, channels]",
            file=origin,
        )
    if order:
        return sample if order == "last" else (*sample[1:], sample[0])
    if len(sample) == 2:
        short, long = sorted(sample)
        is_signal = short <= MAX_SIGNAL_CHANNELS and long >= 4 * short
        return (long, short) if is_signal or short <= 3 else (*sample, 1)
    first, middle, last = sample
    if last <= MAX_IMAGE_CHANNELS or (first == middle and first > MAX_IMAGE_CHANNELS):
        return sample
    if first <= MAX_IMAGE_CHANNELS or middle == last:
        return (middle, last, first)
    raise InputError(
        f"each sample has shape {sample}, whose channels could come first or last; "
        'set data.channels to "first" or "last"',
        file=origin,
    )


@lru_cache(maxsize=256)
def possible_orders(sample: Shape, shape: Shape) -> tuple[ChannelOrder, ...]:
    """Return the channel orders under which a stored sample is an input of `shape`."""
    if math.prod(sample) != math.prod(shape):
        return ()
    stored, wanted = _squeezed(sample), _squeezed(shape)
    if len(shape) == 1:
        return ("last",)
    if shape[-1] == 1 or len(wanted) == 1:
        return ("last",) if stored == wanted or len(stored) == 1 else ()
    if len(stored) == 1:
        return ("last", "first")
    layouts: dict[ChannelOrder, Shape] = {"last": wanted, "first": (wanted[-1], *wanted[:-1])}
    return tuple(order for order, layout in layouts.items() if stored == layout)


def choose_order(
    sample: Shape, shape: Shape, stated: ChannelOrder | None, origin: str
) -> ChannelOrder:
    """Return the channel order that fits, and raise an error if none does or either might."""
    orders = possible_orders(sample, shape)
    found = f"each sample has shape {sample}"
    if not orders:
        raise InputError(
            f"{found}, but the network's input is {format_shape(shape)}; samples may have that "
            "shape, that shape with the channels first, or be flat",
            file=origin,
        )
    if stated in orders:
        return stated
    if len(orders) == 1 or sample == shape:
        return orders[0]
    raise InputError(
        f"{found}, which could hold {format_shape(shape)} with the channels first or last; "
        'save it in that shape, or train with data.channels set to "first" or "last"',
        file=origin,
    )


def arrange(samples: Array, shape: Shape, order: ChannelOrder) -> Array:
    """View stored samples as [N, *shape]."""
    if order == "last":
        return samples.reshape(len(samples), *shape)
    return np.moveaxis(samples.reshape(len(samples), shape[-1], *shape[:-1]), 1, -1)


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
