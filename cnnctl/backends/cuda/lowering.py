"""Lowers a primitive, one operation of a step, to the CUDA kernel launches that compute it.

How a sum is split depends only on the program's capacity, not on the rows or on the card. So the
scratch space is known ahead, and a run repeats bit for bit.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from cnnctl.backends.cuda.arguments import THREADS
from cnnctl.backends.fields import KERNEL_NAMES
from cnnctl.program import primitives
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import (
    Attention,
    AttentionBack,
    Convolve,
    ConvolveBack,
    LayerNorm,
    LayerNormBack,
    Primitive,
    Producer,
    WeightGradient,
)

ENOUGH_BLOCKS = 512
"""This many blocks give a few to each multiprocessor of a large card."""
MIN_PART_TERMS = 128
"""A convolution's sum is not split into parts with fewer terms than this."""
TERMS_PER_THREAD = 8
WARP = 32
TILE_VALUES = 16 * THREADS
"""The number of outputs in the tile of a matrix product that one block computes."""
TILE_WIDTHS = (16, 32, 64)
NARROW_GROUP = 8
"""A grouped convolution with fewer outputs per group than this uses the direct kernel."""
MOMENTS_BYTES = 24
"""The scratch space for one channel in one part of a `Sums`."""
PIXEL_BYTES = 16
"""The scratch space for one pixel's sums in a layer norm."""
PARTIAL_BYTES = 4
"""A partial sum is a float32, whatever the type of the elements."""


class KernelLaunch(NamedTuple):
    """One launch of a kernel, on `blocks` blocks of `THREADS` threads."""

    kernel: str
    blocks: int
    primitive: Primitive
    fields: dict[str, int]
    """The fields of `Call` that do not come from the primitive."""
    scratch: int = 0
    """The bytes that it writes to `partial`."""
    algorithm: str = ""


Launches = list[KernelLaunch]


class BatchSize(NamedTuple):
    """The number of rows in this step, and the most that any step may have."""

    rows: int
    capacity: int

    def extent(self, buffer: Buffer) -> dict[str, int]:
        """Return the fields of `Call` that give a buffer's size in this step."""
        return {"rows": self.rows, "size": buffer.size, "count": buffer.elements(self.rows)}


def lower(primitive: Primitive, batch: BatchSize) -> Launches:
    """Return the launches that compute a primitive, and any sums of its output that it asks for."""
    launches = LOWERINGS[type(primitive)](primitive, batch)
    if isinstance(primitive, Producer) and primitive.total:
        sums = primitives.Sums(
            input=primitive.output,
            channels=primitive.channels,
            total=primitive.total,
            covariance=primitive.covariance,
            partner=primitive.partner,
        )
        launches += _sums(sums, batch)
    return [launch for launch in launches if launch.blocks]


def _divide_up(count: int, size: int = THREADS) -> int:
    return -(-count // size)


def _parts(blocks: int, terms: int, min_terms: int) -> int:
    """Return how many parts to split sums into, if whole sums would fill only `blocks` blocks."""
    return max(1, min(ENOUGH_BLOCKS // blocks, terms // min_terms))


def _one_launch(primitive: Any, batch: BatchSize) -> Launches:
    """Launch one thread for each value that is written, or for each weight."""
    fields = batch.extent(primitive.operands().get("output") or primitive.weight)
    threads = fields["count"]
    if isinstance(primitive, primitives.Softmax):
        threads //= primitive.channels
    if isinstance(primitive, primitives.NormBack):
        threads = max(threads, primitive.channels)
    return [KernelLaunch(KERNEL_NAMES[type(primitive)], _divide_up(threads), primitive, fields)]


def _loss(primitive: primitives.Loss | primitives.BoxLoss, batch: BatchSize) -> Launches:
    fields = batch.extent(primitive.input)
    return [
        KernelLaunch(f"{KERNEL_NAMES[type(primitive)]}_rows", batch.rows, primitive, fields),
        KernelLaunch("loss_mean", 1, primitive, fields),
    ]


def _mask_loss(primitive: primitives.MaskLoss, batch: BatchSize) -> Launches:
    fields, classes = batch.extent(primitive.target), batch.rows * primitive.channels
    pixels = _divide_up(fields["count"])
    scratch = PARTIAL_BYTES * (2 * fields["count"] + 3 * classes)
    blocks = {
        "mask_pixels": pixels,
        "mask_classes": classes,
        "mask_rows": _divide_up(batch.rows),
        "loss_mean": 1,
        "mask_gradient": pixels if primitive.gradient else 0,
    }
    return [KernelLaunch(name, count, primitive, fields, scratch) for name, count in blocks.items()]


def _clip_factor(primitive: primitives.ClipFactor, batch: BatchSize) -> Launches:
    """Sum the gradient's squares in parts, then turn their total into the clipping factor."""
    parts = _parts(1, primitive.input.size, TERMS_PER_THREAD * THREADS)
    fields = {"count": primitive.input.size, "parts": parts}
    return [
        KernelLaunch("clip_parts", parts, primitive, fields, scratch=8 * parts),
        KernelLaunch("clip_total", 1, primitive, fields),
    ]


def _sums(primitive: primitives.Sums, batch: BatchSize) -> Launches:
    """Sum each channel over the pixels in parts, then add up the parts."""
    channels = primitive.channels
    lanes = min(1 << (channels - 1).bit_length(), WARP)
    blocks = _divide_up(channels, lanes)
    pixels = primitive.input.elements(batch.capacity) // channels
    parts = _parts(blocks, pixels, TERMS_PER_THREAD * THREADS // lanes)
    fields = batch.extent(primitive.input) | {"parts": parts, "lanes": lanes}
    return [
        KernelLaunch(
            "sums_parts", blocks * parts, primitive, fields, MOMENTS_BYTES * parts * channels
        ),
        KernelLaunch("sums_total", blocks, primitive, fields),
    ]


def _layer_norm(primitive: LayerNorm | LayerNormBack, batch: BatchSize) -> Launches:
    fields = batch.extent(primitive.output) | {"lanes": WARP}
    pixels = fields["count"] // primitive.channels
    sums = KernelLaunch(
        "layer_norm_sums", _divide_up(pixels), primitive, fields, PIXEL_BYTES * pixels
    )
    learns = {"weight_gradient", "bias_gradient"} & set(primitive.operands())
    blocks = _divide_up(primitive.channels, WARP) if learns else 0
    parameters = KernelLaunch("layer_norm_parameters", blocks, primitive, fields)
    return [sums, parameters, *_one_launch(primitive, batch)]


def _attention(primitive: Attention | AttentionBack, batch: BatchSize) -> Launches:
    fields, tokens = batch.extent(primitive.output), primitive.output.size // primitive.channels
    queries = batch.rows * primitive.heads * tokens
    matrices = 2 if isinstance(primitive, AttentionBack) else 1
    scratch = PARTIAL_BYTES * queries * tokens * matrices
    shares = KernelLaunch("attention_shares", _divide_up(queries), primitive, fields, scratch)
    return [shares, *_one_launch(primitive, batch)]


def _orthogonalize(primitive: primitives.Orthogonalize, batch: BatchSize) -> Launches:
    """Return the launches of Muon's Newton-Schulz iteration, four for each round."""
    size = primitive.input.size
    square = min(size // primitive.channels, primitive.channels) ** 2
    fields, scratch = {"count": size}, PARTIAL_BYTES * (size + 2 * square)
    threads = {"square": square, "polynomial": square, "product": size, "keep": size}
    iteration = [
        KernelLaunch(f"orthogonal_{name}", _divide_up(count), primitive, fields, scratch)
        for name, count in threads.items()
    ]
    return [
        KernelLaunch("orthogonal_start", 1, primitive, fields),
        *iteration * primitive.iterations,
    ]


class MatrixProduct(NamedTuple):
    """One group's matrix product in a pass of a convolution, as kernels/passes.cuh computes it."""

    name: str
    rows: int
    columns: int
    terms: int
    groups: int

    @staticmethod
    def of(primitive: Convolve | ConvolveBack | WeightGradient, rows: int) -> "MatrixProduct":
        window, groups = primitive.window, primitive.groups
        inputs, filters = primitive.input_channels // groups, primitive.filters // groups
        pixels, entries = rows * window.output_pixels, window.taps * inputs
        if isinstance(primitive, Convolve):
            return MatrixProduct("forward", pixels, filters, entries, groups)
        if isinstance(primitive, WeightGradient):
            return MatrixProduct("to_weight", entries, filters, pixels, groups)
        pixels, entries = rows * window.input_pixels, window.taps * filters
        return MatrixProduct("to_input", pixels, inputs, entries, groups)

    @property
    def width(self) -> int | None:
        """The width of a tile, or None if the direct kernel is used."""
        if self.groups > 1 and self.columns < NARROW_GROUP:
            return None
        return next((width for width in TILE_WIDTHS if width >= self.columns), TILE_WIDTHS[-1])

    def blocks(self, parts: int) -> int:
        """Return how many blocks the product needs if each sum is split into `parts`."""
        if self.width is None:
            return _divide_up(parts * self.groups * self.rows * self.columns)
        down = _divide_up(self.rows, TILE_VALUES // self.width)
        return self.groups * parts * down * _divide_up(self.columns, self.width)


def _convolution(primitive: Convolve | ConvolveBack | WeightGradient, batch: BatchSize) -> Launches:
    """Launch a pass's matrix product and, if its sums are split, the kernel that adds them up."""
    product, full = (
        MatrixProduct.of(primitive, batch.rows),
        MatrixProduct.of(primitive, batch.capacity),
    )
    parts, width = _parts(full.blocks(1), full.terms, MIN_PART_TERMS), product.width
    # With many parts, several threads add up each total.
    lanes = WARP if parts >= 2 * THREADS // WARP else THREADS
    fields = batch.extent(primitive.output)
    fields |= {"channels": product.groups * product.columns, "parts": parts, "lanes": lanes}
    kernel = f"{product.name}_{width or 'direct'}"
    algorithm = f"tiles {TILE_VALUES // width}×{width}" if width else "direct"
    scratch = PARTIAL_BYTES * parts * fields["count"] if parts > 1 else 0
    totals = _divide_up(fields["count"], lanes) if parts > 1 else 0
    return [
        KernelLaunch(kernel, product.blocks(parts), primitive, fields, scratch, algorithm),
        KernelLaunch("convolution_total", totals, primitive, fields),
    ]


LOWERINGS: dict[type[Primitive], Callable[[Any, BatchSize], Launches]] = {
    **dict.fromkeys(KERNEL_NAMES, _one_launch),
    **dict.fromkeys((Convolve, ConvolveBack, WeightGradient), _convolution),
    **dict.fromkeys((LayerNorm, LayerNormBack), _layer_norm),
    **dict.fromkeys((Attention, AttentionBack), _attention),
    primitives.ClipFactor: _clip_factor,
    primitives.BoxLoss: _loss,
    primitives.Loss: _loss,
    primitives.MaskLoss: _mask_loss,
    primitives.Orthogonalize: _orthogonalize,
    primitives.Sums: _sums,
}
