"""Elementwise work as one pass over memory, between matrix products that stay with oneDNN.

Op by op, GELU or a norm writes a large tensor for each term and keeps it for the gradient. On a
CPU, XLA mends that, but its matrix products are the slower ones, so it gets only these pieces.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from albert_tpu.runtime import tf

Function = Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class Kernel:
    """A function of tensors to one tensor. Its keyword arguments are Python constants.

    Fused, the backward pass keeps only the inputs, and derives all else from them again.
    """

    function: Function

    def __call__(self, *inputs: tf.Tensor, fuse: bool, **constants: Any) -> tf.Tensor:
        if not fuse:
            return self.function(*inputs, **constants)

        @tf.custom_gradient
        def run(*inputs: tf.Tensor) -> tuple[tf.Tensor, Function]:
            kept = _in_this_graph(*inputs)
            return _compiled_once(self._in_float32)(
                *inputs, **constants
            ), lambda upstream: _compiled_once(self._gradients)(
                *_in_this_graph(upstream, *kept), **constants
            )

        return run(*map(tf.convert_to_tensor, inputs))

    def _in_float32(self, *inputs: tf.Tensor, **constants: Any) -> tf.Tensor:
        """In registers the wider type is free, whereas rounding each term to 16 bits is not."""
        wide = (tf.cast(x, tf.float32) if x.dtype.is_floating else x for x in inputs)
        return self.function(*wide, **constants)

    def _gradients(self, upstream: tf.Tensor, *inputs: tf.Tensor, **constants: Any) -> Any:
        with tf.GradientTape() as tape:
            tape.watch([x for x in inputs if x.dtype.is_floating])
            output = self._in_float32(*inputs, **constants)
        return tape.gradient(output, list(inputs), upstream)


@dataclasses.dataclass(frozen=True)
class WrittenKernel:
    """A kernel whose gradient is written out, so that what it keeps can be in a 16-bit `dtype`.

    That saves memory on any device. Plain float32, which exports use, leaves it to TensorFlow.
    """

    # From the inputs to the output and the tensors to keep; None keeps the output.
    forward: Function
    # From the upstream gradient and those tensors, all in float32, to each input's gradient.
    backward: Function

    def __call__(
        self, *inputs: tf.Tensor, dtype: tf.DType, fuse: bool, **constants: Any
    ) -> tf.Tensor:
        if not fuse and dtype == tf.float32:
            return self.forward(*inputs, dtype=dtype, **constants)[0]
        forward, backward = (
            _compiled_once(f) if fuse else f for f in (self.forward, self._gradients)
        )

        @tf.custom_gradient
        def run(*inputs: tf.Tensor) -> tuple[tf.Tensor, Function]:
            output, kept = forward(*inputs, dtype=dtype, **constants)
            kept, types = _in_this_graph(*(kept or [output])), tuple(x.dtype for x in inputs)
            return output, lambda upstream: backward(
                *_in_this_graph(upstream, *kept), types=types, **constants
            )

        return run(*map(tf.convert_to_tensor, inputs))

    def _gradients(self, *tensors: tf.Tensor, types: tuple[tf.DType, ...], **constants: Any) -> Any:
        gradients = self.backward(*(tf.cast(x, tf.float32) for x in tensors), **constants)
        # Several terms of a sum share the last one.
        gradients += gradients[-1:] * (len(types) - len(gradients))
        return [g if g is None else tf.cast(g, t) for g, t in zip(gradients, types, strict=True)]


def copies(weight: tf.Tensor, dtype: tf.DType, count: int, *, fuse: bool) -> list[tf.Tensor]:
    """A float32 weight, cast once for `count` uses. Fused, their gradients add up in float32."""
    if not fuse or count == 1 or dtype == tf.float32:
        return [tf.cast(weight, dtype)] * count

    @tf.custom_gradient
    def share(weight: tf.Tensor) -> tuple[list[tf.Tensor], Function]:
        cast = tf.cast(weight, dtype)
        return [tf.identity(cast) for _ in range(count)], lambda *parts: _total(*parts, fuse=True)

    return list(share(tf.convert_to_tensor(weight)))


@Kernel
def _total(*parts: tf.Tensor) -> tf.Tensor:
    return tf.add_n(parts)


def looked_up(function: Function, inputs: tf.Tensor) -> tf.Tensor:
    """A function of 16-bit values, read from a table of all 65,536 in half the time."""
    forward, backward = _compiled_once(_value_at), _compiled_once(_times_slope_at)

    @tf.custom_gradient
    def run(inputs: tf.Tensor) -> tuple[tf.Tensor, Function]:
        [kept] = _in_this_graph(inputs)
        return forward(inputs, function), lambda upstream: backward(
            *_in_this_graph(upstream, kept), function
        )

    return run(inputs)


def _value_at(inputs: tf.Tensor, function: Function) -> tf.Tensor:
    values = tf.cast(function(_every_value(inputs.dtype)), inputs.dtype)
    return tf.gather(values, _bits(inputs))


def _times_slope_at(upstream: tf.Tensor, inputs: tf.Tensor, function: Function) -> tf.Tensor:
    with tf.GradientTape() as tape:
        tape.watch(every := _every_value(inputs.dtype))
        values = function(every)
    slopes = tf.gather(tape.gradient(values, every), _bits(inputs))
    return tf.cast(tf.cast(upstream, tf.float32) * slopes, inputs.dtype)


def _every_value(dtype: tf.DType) -> tf.Tensor:
    return tf.cast(tf.bitcast(tf.cast(tf.range(2**16), tf.uint16), dtype), tf.float32)


def _bits(values: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.bitcast(values, tf.uint16), tf.int32)


def compiled(function: Function) -> Function:
    return tf.function(function, jit_compile=True, autograph=False)


def _compiled_once(function: Function) -> Function:
    """Kept with the outermost graph, since a global cache would keep every such graph alive."""
    with tf.init_scope():
        known = tf.compat.v1.get_default_graph().get_collection_ref((__name__, function))
    if not known:
        known.append(compiled(function))
    return known[0]


def _in_this_graph(*tensors: tf.Tensor) -> list[tf.Tensor]:
    """Under `tf.cond`, a gradient can take only the branch's own tensors, and only by an op."""
    return [tf.identity(tf.convert_to_tensor(tensor)) for tensor in tensors]
