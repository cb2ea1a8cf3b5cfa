"""The operations that a back end must provide. The reference back end defines their meaning.

Maps are [rows, height, width, channels]. backends/fields.py makes C of the fields declared here.
"""

from typing import Annotated, ClassVar, Literal, cast

from cnnctl.program.buffers import Buffer
from cnnctl.program.record import Record
from cnnctl.program.window import Window

Activation = Literal[
    "identity", "relu", "leaky_relu", "relu6", "sigmoid", "tanh", "gelu", "silu",
    "hard_swish", "hard_sigmoid",
]  # fmt: skip
SAVES_INPUT = ("gelu", "silu", "hard_swish")
"""The activations whose derivative cannot be told from their output."""
LossKind = Literal[
    "cross_entropy", "binary_cross_entropy", "mean_squared_error", "squared_error", "huber"
]
UpdateRule = Literal["sgd", "adam", "rmsprop"]
Interpolation = Literal["nearest", "bilinear"]
SampleType = Literal["uint8", "uint16", "int32", "float32", "float64"]

Integers = Annotated[Buffer, "int32_t *"]
Precise = Annotated[float, "double"]  # It is a double in C, since its distance from 1 matters.

NORM_EPSILON = 1e-5
CLASS_PRIOR = -4.6
"""This is added to a detector's class logits, so that each class starts at 1%."""
SIDE_BINS, BIN_WIDTH = 14, 0.42
"""A detector's bin k stands for a distance of sinh(k × `BIN_WIDTH`) cells, which is up to 117."""
AUGMENTATION_SIZE = 12
"""The number of columns in the `settings` of an `Augment`."""
MIXING_SIZE = 7
"""The number of columns in the table of a `Mix`."""
VOID = 255
"""The value, in a mask, of a pixel that has no class."""
QUINTIC = (3.4445, -4.775, 2.0315)
"""The coefficients of the Newton-Schulz iteration in Muon (Jordan et al., 2024)."""


class Primitive(Record):
    """One operation on buffers. Its fields are its operands and its settings."""

    layers: tuple[str, ...] = ()
    """The path of the layer that emitted it, then of those fused into it."""

    in_place: ClassVar[bool] = False
    """Whether `output` may take the memory of `input`."""

    def operands(self) -> dict[str, Buffer]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Buffer)}

    def scalars(self) -> dict[str, float | str]:
        """Return its settings, including those of its window and its properties."""
        derived = [name for name, each in vars(type(self)).items() if isinstance(each, property)]
        values = vars(self) | {name: getattr(self, name) for name in derived}
        values |= vars(values["window"]) if "window" in values else {}
        return {name: each for name, each in values.items() if isinstance(each, int | float | str)}

    def flops(self) -> int:
        """Return the FLOPs per sample of a direct computation, or 0 if memory bounds its speed."""
        return 0


class Producer(Primitive):
    """A primitive with an epilogue, which works on its result while that is still in cache.

    The epilogue adds `addend`, applies `activation` (or, given `saved`, multiplies by its
    derivative there), and takes the `Sums` of the output.
    """

    input: Buffer
    output: Buffer
    channels: int
    """The number of channels of the output."""
    addend: Buffer | None = None
    activation: Activation = "identity"
    slope: float = 0.0
    saved: Buffer | None = None
    """The activation's input for those in `SAVES_INPUT`, its output for the others."""
    total: Buffer | None = None
    covariance: Buffer | None = None
    partner: Buffer | None = None


class Sums(Primitive):
    """Computes per channel total = Σ v and covariance = Σ v (p - mean p).

    Here v is `input`, and p is `partner` or else `input`.
    """

    input: Buffer
    channels: int
    total: Buffer
    covariance: Buffer | None = None
    partner: Buffer | None = None


class Pointwise(Producer):
    """Computes input * scale + shift per channel. Its epilogue serves for sums and activations."""

    scale: Buffer | None = None
    shift: Buffer | None = None

    in_place = True


class Multiply(Producer):
    """Computes input * second, where `second` has the input's size or one value per channel."""

    second: Buffer

    in_place = True

    @property
    def second_size(self) -> int:
        return self.second.size


class Join(Producer):
    """Concatenates each pixel's `input_channels` of `input` with its channels of `second`."""

    second: Buffer
    input_channels: int


class Slice(Producer):
    """Takes `channels` of each pixel's `input_channels`, starting at `first_channel`."""

    input_channels: int
    first_channel: int


class Convolution(Primitive):
    """The fields that a convolution's three passes share. A dense layer is 1×1 on a 1×1 map."""

    window: Window
    input_channels: int
    filters: int
    groups: int = 1
    bfloat16: bool = False
    """Whether each product's factors are rounded to bfloat16, the weight after any `scale`."""

    def flops(self) -> int:
        depth = self.window.taps * self.input_channels // self.groups
        return 2 * self.window.output_pixels * self.filters * depth


class Convolve(Producer, Convolution):
    """Computes (input ⋆ weight + bias) * scale + shift.

    The weight is [height, width, input_channels / groups, filters].
    """

    weight: Buffer
    bias: Buffer | None = None
    scale: Buffer | None = None
    shift: Buffer | None = None
    int8: bool = False
    """Whether each patch and each filter is rounded to 8 bits. It allows no groups or sums."""
    input_scale: Buffer | None = None
    """In int8, each input channel is first multiplied by this, and its weights divided."""
    weight_step: Buffer | None = None
    """In int8, the step of each filter's weights. By default it is the finest that is safe."""


class ConvolveBack(Producer, Convolution):
    """The gradient of a convolution's input, from that of its output."""

    weight: Buffer


class WeightGradient(Convolution):
    """The gradient of a convolution's weight, from its `input` and its output's `gradient`."""

    input: Buffer
    gradient: Buffer
    output: Buffer


class MaxPool(Producer):
    """Takes each window's maximum of input * scale + shift, and its first position as `choices`."""

    window: Window
    choices: Integers | None = None
    scale: Buffer | None = None
    shift: Buffer | None = None


class SumPool(Producer):
    """The sum over each window of input, or of input * second, times `factor`."""

    window: Window
    factor: float
    second: Buffer | None = None


class Spread(Producer):
    """The transpose of a pool: adds input * factor to its window, or to its maximum alone."""

    window: Window
    factor: float = 1.0
    choices: Integers | None = None


class Resize(Producer):
    """Stretches a map from the window's input height and width to those of its output.

    Along an axis of n places that become m, output i reads input ⌊i n / m⌋ if `nearest`. Else it
    blends the two around (i + ½) n / m - ½, which is kept between the first and the last.
    Given `second`, it is also a `Join`.
    """

    window: Window
    interpolation: Interpolation
    input_channels: int
    second: Buffer | None = None


class ResizeBack(Producer):
    """The transpose of the `Resize` with the same window, on a `Slice` of its input."""

    window: Window
    interpolation: Interpolation
    input_channels: int
    first_channel: int = 0


class Dropout(Producer):
    """Zeroes a share `rate` of the values and scales up the rest. It is also its own gradient."""

    rate: Precise
    key: Annotated[int, "uint32_t"]

    in_place = True


class Softmax(Primitive):
    """Takes the softmax over each pixel's channels or, given its `saved` outputs, its gradient."""

    input: Buffer
    output: Buffer
    channels: int
    saved: Buffer | None = None


class NormCoefficients(Primitive):
    """Turns batch norm into a scale and a shift, from a batch's `Sums` or the running statistics.

    A batch of more than one value per channel also moves the running statistics by `momentum`. If
    that is 0, they become the mean over all steps so far.
    """

    channels: int
    pixels: int
    weight: Buffer
    bias: Buffer
    running_mean: Buffer
    running_var: Buffer
    scale: Buffer
    shift: Buffer
    total: Buffer | None = None
    covariance: Buffer | None = None
    momentum: Precise = 0.0
    epsilon: float = NORM_EPSILON


class NormBack(Producer):
    """Batch norm's input and weight gradients, from the `Sums` of both passes."""

    source: Buffer
    """What the forward pass normalised."""
    source_total: Buffer
    source_covariance: Buffer
    input_total: Buffer
    input_covariance: Buffer
    weight: Buffer
    weight_gradient: Buffer
    epsilon: float = NORM_EPSILON

    in_place = True


class LayerNorm(Producer):
    """Computes (input - mean) / √(variance + epsilon) * weight + bias over a pixel's channels."""

    weight: Buffer
    bias: Buffer
    epsilon: float = NORM_EPSILON

    in_place = True


class LayerNormBack(Producer):
    """The gradient of a layer norm's `source`, from that of its output, which is `input`.

    It also writes the gradient of the weight and of the bias, each if it is given a place for it.
    """

    source: Buffer
    weight: Buffer
    weight_gradient: Buffer | None = None
    bias_gradient: Buffer | None = None
    epsilon: float = NORM_EPSILON


class Attention(Producer):
    """Computes softmax(q kᵀ / √(channels / heads)) v for each head, among a row's tokens.

    A row of `input` is [tokens, 3, heads, channels / heads]: q, then k, then v. A row of `output`
    is [tokens, channels].
    """

    heads: int
    bfloat16: bool = False
    """Whether a back end may round the factors of its products; the reference does not."""
    int8: bool = False
    """Whether both products are in 8 bits. A head's size must then be a multiple of 32."""

    def flops(self) -> int:
        return 4 * self.output.size**2 // self.channels


class AttentionBack(Producer):
    """The gradient of an attention's `source`, from that of its output, which is `input`.

    The probabilities are computed again. As always `channels` is the output's, so it counts q, k
    and v: three times those of the `Attention`.
    """

    source: Buffer
    heads: int
    bfloat16: bool = False

    def flops(self) -> int:
        return 8 * self.input.size * self.output.size // self.channels


class Gather(Primitive):
    """Copies rows `indices` of `samples`, normalised per channel as (value - mean) * scale.

    `mean` and `scale` are float64, and may be absent.
    """

    samples: Annotated[Buffer, "Samples *"]
    indices: Integers
    output: Buffer
    channels: int
    mean: Buffer | None = None
    scale: Buffer | None = None

    @property
    def dtype(self) -> SampleType:
        return cast(SampleType, self.samples.dtype)


class Augment(Primitive):
    """Applies an affine warp, brightness, contrast and cutout by each sample's row of `settings`.

    Columns 0 to 5 map an output pixel to its source: y' = s0 y + s1 x + s2, x' = s3 y + s4 x + s5,
    read bilinearly with `fill` outside. Then v = s7 (s6 (v - fill) + fill), and the box from
    (s8, s9) up to (s10, s11) becomes 0.
    """

    input: Buffer
    settings: Buffer
    fill: Buffer
    output: Buffer
    window: Window
    channels: int


class WarpMask(Primitive):
    """Moves each mask as `Augment` moves its picture, given the same `settings`.

    A pixel takes the class at (⌊y' + ½⌋, ⌊x' + ½⌋), found in float64 so that all back ends agree.
    It is `VOID` if that lies outside, or if it is cut out.
    """

    input: Buffer
    settings: Buffer
    output: Buffer
    window: Window


class Mix(Primitive):
    """Mixup and cutmix: blends each sample with another of the step, by its row of `mixing`.

    Column 0 is the other's row; one that the step lacks means the sample itself. The output is
    s1 own + (1 - s1) other, but in the box from (s2, s3) up to (s4, s5) it is the other alone.
    Column 6 is the share of its own target that the sample keeps: give `Loss` the same table.
    Only the window's input height and width count, so 1×1 serves flat values.
    """

    input: Buffer
    mixing: Buffer
    output: Buffer
    window: Window
    channels: int


class Loss(Primitive):
    """Each sample's loss, the batch's share of the mean, and that mean's `gradient`.

    The cross entropies take logits and write probabilities to `output`; the others copy their
    input there. The target is `labels`, as one-hot rows, or `target`. `weight` scales a sample by
    its label or, for binary cross entropy, each label's positive term.

    Given a `Mix`'s table, it blends the two samples' targets and weights itself. A weighted and
    smoothed cross entropy is then exactly s6 loss(own label) + (1 - s6) loss(other label).
    """

    kind: LossKind
    input: Buffer
    output: Buffer
    losses: Buffer
    mean: Buffer
    labels: Integers | None = None
    target: Buffer | None = None
    weight: Buffer | None = None
    gradient: Buffer | None = None
    mixing: Buffer | None = None
    smoothing: float = 0.0
    delta: float = 1.0


class MaskLoss(Primitive):
    """The `Loss` of a segmentation: each pixel has `channels` logits, and a class in `target`.

    A pixel whose value is no class, such as `VOID`, is left out of every sum. A sample's loss is

        (Σ weight[class] × cross entropy + labelled pixels × `dice` × Dice loss) / all pixels.

    Its Dice loss is the mean, over the classes in its own mask, of 1 - (2 I + 1) / (P + T + 1): T
    counts the class's pixels, I sums its probability over those, and P over all labelled ones.
    So no sample's loss depends on the batch that it is in.

    A row of `counts` is [3, channels]: each class's true positives, predicted pixels and actual
    pixels. A pixel's prediction is the first class with its highest logit.
    """

    input: Buffer
    target: Buffer
    channels: int
    losses: Buffer
    mean: Buffer
    counts: Integers
    output: Buffer | None = None
    weight: Buffer | None = None
    gradient: Buffer | None = None
    smoothing: float = 0.0
    dice: float = 0.0


class BoxLoss(Primitive):
    """The `Loss` of a detector, whose `input` is a map of cells with `channels` values each.

    A cell has a logit for each class, and then `SIDE_BINS` logits for its distance to each of the
    left, top, right and bottom of its box. A distance is sinh(`BIN_WIDTH` × the expected bin).

    A cell's `target` is a class, a heat, a weight and the four true distances. The class's wanted
    probability q is the heat times the IoU of the two boxes, which counts as a constant, and that
    of every other class is 0. A cell whose class is negative is left out. A sample's loss is
    `factor` times the sum over its cells of

        Σ (p − q)² × binary cross entropy + weight × (1 − generalised IoU + Σ entropy / 16),

    where a side's entropy is the cross entropy with the two bins around its true distance.
    """

    input: Buffer
    target: Buffer
    channels: int
    losses: Buffer
    mean: Buffer
    gradient: Buffer | None = None
    factor: float = 1.0


class ClipFactor(Primitive):
    """The factor, at most 1, that brings the norm of `input` down to `limit`."""

    input: Buffer
    output: Buffer
    limit: float


class Orthogonalize(Primitive):
    """Muon's direction for one weight, seen as a matrix with `channels` (its filters) columns.

    `input` is the gradient and `scale` a `ClipFactor`. Given `first`, it moves that velocity as
    Nesterov's SGD does. It divides the result X by its norm, and `iterations` times takes
    X = a X + b X XᵀX + c X (XᵀX)² with `QUINTIC`, which brings the singular values near 1.

    Apply `output`, a persistent buffer that all weights may take in turn, as the gradient of an
    `Update(rule="sgd", decoupled=True)` without `first` or `scale`.
    """

    input: Buffer
    output: Buffer
    channels: int
    first: Buffer | None = None
    scale: Buffer | None = None
    momentum: Precise = 0.0
    iterations: int = 5


class Update(Primitive):
    """One optimizer step on `weight`, as PyTorch defines `rule`.

    `first` is the velocity or first moment and decays by `momentum`; `second` is the mean square
    and decays by `square_decay`. `scale` holds a `ClipFactor`.

    `average` becomes the mean of the weights after each step so far, each counting `average_decay`
    times as much as the next. Step 0 overwrites it, so it may start as zeros.
    """

    rule: UpdateRule
    weight: Buffer
    gradient: Buffer
    first: Buffer | None = None
    second: Buffer | None = None
    scale: Buffer | None = None
    rate_scale: float = 1.0
    momentum: Precise = 0.0
    square_decay: Precise = 0.0
    epsilon: float = 0.0
    weight_decay: float = 0.0
    decoupled: bool = False
    nesterov: bool = False
    average: Buffer | None = None
    average_decay: Precise = 0.0
