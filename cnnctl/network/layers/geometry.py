"""Turns kernel, stride and padding into a `Window`. A `Site` is a layer's position in the graph."""

import math
from typing import Annotated, Any, Literal

from pydantic import Field

from cnnctl.core.arrays import Shape, format_shape
from cnnctl.network.graph import MAX_SIZE, MAX_VALUES, Site, Size
from cnnctl.program.window import Window

Sizes = Size | Annotated[list[Size], Field(min_length=1, max_length=2)]
Margin = Annotated[int, Field(ge=0, le=MAX_SIZE)]
Padding = Margin | Annotated[list[Margin], Field(min_length=1, max_length=2)] | Literal["same"]


def spatial_shape(site: Site) -> Shape:
    """Return the shape of a layer's input without its channels, refusing a flat input."""
    if len(site.shape) == 1:
        raise site.error(
            f"needs a signal [length, channels] or an image [height, width, channels], but its "
            f"input is {format_shape(site.shape)}; set network.input or put a reshape before it"
        )
    return site.shape[:-1]


def per_axis(site: Site, value: int | list[int], key: str) -> Shape:
    """Expand the setting `key`, which may be one number, to a number for each spatial axis."""
    axes = len(spatial_shape(site))
    if isinstance(value, int):
        return (value,) * axes
    if len(value) != axes:
        raise site.error(
            f"found {value} for an input of {format_shape(site.shape)}; "
            f"give one number, or a list of {axes}",
            key,
        )
    return tuple(value)


def make_window(
    inputs: Shape,
    outputs: Shape,
    kernel: Shape,
    stride: Shape,
    padding: Shape = (),
    dilation: Shape = (),
) -> Window:
    """Build a window from one number per axis. A signal becomes a map of height 1."""

    def pair(values: Shape, neutral: int = 1) -> Shape:
        return (neutral, neutral, *values)[-2:]

    sizes = (*pair(inputs), *pair(outputs), *pair(kernel), *pair(stride))
    return Window(*sizes, *pair(padding, 0), *pair(dilation))


def whole_window(shape: Shape) -> Window:
    """Return a window that covers a whole map at once."""
    return make_window(shape[:-1], (), shape[:-1], shape[:-1])


def slide(
    site: Site, key: str, kernel: Sizes, stride: Sizes, padding: Padding, dilation: Sizes = 1
) -> tuple[Window, Shape]:
    """Return the window of the kernel setting `key`, and the spatial shape of its output."""
    inputs = spatial_shape(site)
    sizes, strides = per_axis(site, kernel, key), per_axis(site, stride, "stride")
    dilations = per_axis(site, dilation, "dilation")
    spans = tuple((size - 1) * gap + 1 for size, gap in zip(sizes, dilations, strict=True))
    outputs, margins = [], []
    for axis, (length, span, step) in enumerate(zip(inputs, spans, strides, strict=True)):
        if padding == "same":
            # As in Keras, an odd amount of padding puts its extra row at the end.
            outputs.append(-(-length // step))
            margins.append(max(0, (outputs[-1] - 1) * step + span - length) // 2)
        else:
            margins.append(per_axis(site, padding, "padding")[axis])
            outputs.append((length + 2 * margins[-1] - span) // step + 1)
    if min(outputs) < 1:
        raise site.error(
            f"a window of {format_shape(spans)} is larger than its input of "
            f"{format_shape(site.shape)}; use a smaller {key}, padding, or less pooling before it",
            key,
        )
    # Kernels copy the padded map, which a long stride can make far larger than their output.
    padded = [length + 2 * margin for length, margin in zip(inputs, margins, strict=True)]
    if math.prod(padded) * site.shape[-1] > MAX_VALUES:
        raise site.error(
            f"pads its input to {format_shape((*padded, site.shape[-1]))}, past the limit of "
            f"{MAX_VALUES:,} values; use less padding or a smaller {key}",
            "padding",
        )
    window = make_window(inputs, tuple(outputs), sizes, strides, tuple(margins), dilations)
    return window, tuple(outputs)


def onnx_window(window: Window, axes: int) -> dict[str, Any]:
    """Return a window's ONNX attributes, which include the padding of the far sides."""
    height = (window.output_height - 1) * window.stride_y + 1 - window.input_height
    width = (window.output_width - 1) * window.stride_x + 1 - window.input_width
    height += (window.kernel_height - 1) * window.dilation_y
    width += (window.kernel_width - 1) * window.dilation_x
    near = [window.pad_top, window.pad_left]
    # Padding at least as much as the near side changes no output, and some runtimes need symmetry.
    far = [max(near[0], height - near[0]), max(near[1], width - near[1])]
    return {
        "kernel_shape": [window.kernel_height, window.kernel_width][-axes:],
        "strides": [window.stride_y, window.stride_x][-axes:],
        "pads": near[-axes:] + far[-axes:],
    }
