"""The layers that ALBERT is made of.

A layer takes its weights by name. Matrix products run in the compute type, and norms in float32.
"""

import functools
import math
from collections.abc import Callable, Mapping

from albert_tpu.model.kernels import Function, Kernel, WrittenKernel, looked_up
from albert_tpu.runtime import tf

Weights = Mapping[str, tf.Tensor]
Activation = Callable[[tf.Tensor], tf.Tensor]

_NORM_EPSILON = 1e-12


class Dense(tf.Module):
    """An affine map of [rows, inputs], in the compute type."""

    def __init__(
        self, weights: Weights, scope: str, dtype: tf.DType, *, fuse: bool = False
    ) -> None:
        super().__init__()
        self.fuse = fuse
        self.kernel = tf.cast(weights[f"{scope}/kernel"], dtype)
        bias = weights.get(f"{scope}/bias")
        self.bias = None if bias is None else tf.cast(bias, dtype)

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        product = tf.matmul(tf.cast(inputs, self.kernel.dtype), self.kernel)
        if self.bias is None:
            return product
        return (_add_bias if self.fuse else tf.nn.bias_add)(product, self.bias)


@tf.custom_gradient
def _add_bias(product: tf.Tensor, bias: tf.Tensor) -> tuple[tf.Tensor, Function]:
    def gradients(upstream: tf.Tensor) -> list[tf.Tensor]:
        # On a CPU, a product with ones takes half the time of TensorFlow's own sum.
        ones = tf.ones([1, tf.shape(upstream)[0]], upstream.dtype)
        return [upstream, tf.reshape(tf.matmul(ones, upstream), [-1])]

    return tf.nn.bias_add(product, bias), gradients


class LayerNorm(tf.Module):
    def __init__(
        self, weights: Weights, scope: str, dtype: tf.DType = tf.float32, *, fuse: bool = False
    ) -> None:
        """`dtype` is only that of what the backward pass keeps."""
        super().__init__()
        self.gamma = weights[f"{scope}/gamma"]
        self.beta = weights[f"{scope}/beta"]
        self.dtype, self.fuse = dtype, fuse

    def __call__(self, *terms: tf.Tensor) -> tf.Tensor:
        """The norm of their sum, in float32."""
        return _layer_norm(self.gamma, self.beta, *terms, dtype=self.dtype, fuse=self.fuse)


def _normalize(
    gamma: tf.Tensor, beta: tf.Tensor, *terms: tf.Tensor, dtype: tf.DType
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    inputs = functools.reduce(tf.add, (tf.cast(term, tf.float32) for term in terms))
    centred = inputs - tf.reduce_mean(inputs, -1, keepdims=True)
    scale = tf.math.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + _NORM_EPSILON)
    unit = centred * scale
    return unit * gamma + beta, [tf.cast(unit, dtype), scale, gamma]


def _norm_gradients(
    upstream: tf.Tensor, unit: tf.Tensor, scale: tf.Tensor, gamma: tf.Tensor
) -> list[tf.Tensor]:
    """`upstream` and `unit` are [T, H]."""
    of_unit = upstream * gamma
    mean, along = (tf.reduce_mean(x, -1, keepdims=True) for x in (of_unit, of_unit * unit))
    of_inputs = scale * (of_unit - mean - unit * along)
    return [tf.reduce_sum(upstream * unit, 0), tf.reduce_sum(upstream, 0), of_inputs]


def _softmax(
    scores: tf.Tensor, bias: tf.Tensor, *, scale: float, dtype: tf.DType
) -> tuple[tf.Tensor, None]:
    return tf.cast(tf.nn.softmax(tf.cast(scores, tf.float32) * scale + bias), dtype), None


def _softmax_gradients(
    upstream: tf.Tensor, shares: tf.Tensor, *, scale: float
) -> list[tf.Tensor | None]:
    """Needs no scores, which at length 512 would be a third of what a block keeps."""
    expected = tf.reduce_sum(upstream * shares, -1, keepdims=True)
    return [shares * (upstream - expected) * scale, None]


_layer_norm = WrittenKernel(_normalize, _norm_gradients)
softmax = WrittenKernel(_softmax, _softmax_gradients)


def activate(inner: tf.Tensor, activation: Activation, *, gated: bool, fuse: bool) -> tf.Tensor:
    if fuse and inner.dtype.size == 2 and not gated:
        return looked_up(activation, inner)
    return _activate(inner, activation=activation, gated=gated, dtype=inner.dtype, fuse=fuse)


@Kernel
def _activate(
    inner: tf.Tensor, *, activation: Activation, gated: bool, dtype: tf.DType
) -> tf.Tensor:
    """With a gate, the second half of each row decides how much of the first half passes."""
    if not gated:
        return tf.cast(activation(inner), dtype)
    values, gate = tf.split(inner, 2, axis=1)
    return tf.cast(values * activation(gate), dtype)


def gelu(x: tf.Tensor) -> tf.Tensor:
    """The tanh form, which the original's weights were trained with."""
    return 0.5 * x * (1 + tf.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


ACTIVATION_FUNCTIONS: Mapping[str, Activation] = {
    "gelu": gelu,
    "gelu_erf": tf.nn.gelu,
    "relu": tf.nn.relu,
    "tanh": tf.tanh,
    "linear": tf.identity,
}
