"""Random convolutional ONNX models. All their values are small integers, so no order of summation rounds."""

import math
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

OPSETS = (7, 9, 10, 11, 13, 18, 19, 22)
_LARGEST = 2000
"""A product of two such values, or a convolution of them, is still exact in 32 bits."""
_TALLEST = 60


class Image(NamedTuple):
    name: str
    shape: tuple
    largest: int


class Window(NamedTuple):
    attributes: dict
    size: tuple


class Builder:
    def __init__(self, draw, opset):
        self.draw, self.opset = draw, opset
        self.nodes, self.constants = [], []
        self._random = np.random.default_rng(0)

    def between(self, low, high):
        return self.draw(st.integers(low, high))

    def one_of(self, *choices):
        return self.draw(st.sampled_from(choices))

    def constant(self, values, dtype=np.float32):
        self.constants.append(numpy_helper.from_array(np.array(values, dtype), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def weight(self, *shape):
        return self.constant(self._random.choice([-2, -1, 1, 2], shape))

    def node(self, kind, inputs, shape, largest, **attributes):
        name = f"{kind.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        image = Image(name, tuple(shape), largest)
        return self._clipped(image) if largest > _LARGEST else image

    def _clipped(self, x):
        if self.opset < 11:
            return self.node("Clip", [x.name], x.shape, _LARGEST, min=-float(_LARGEST), max=float(_LARGEST))
        return self.node("Clip", [x.name, self.constant(-_LARGEST), self.constant(_LARGEST)], x.shape, _LARGEST)

    def _axis(self, extent, widest, mode, is_pool, dilates, keeps_size):
        """The kernel, stride, dilation and both pads. The runtime's pools take only pads below the kernel's size."""
        kernel = self.between(1, widest)
        stride = 1 if keeps_size else self.one_of(1, 1, 2, 2, 3, 4)
        dilation = self.one_of(1, 1, 2, 3) if dilates and not mode.startswith("SAME") else 1
        reach = (kernel - 1) * dilation + 1
        if mode == "VALID":
            pads = (0, 0)
        elif mode != "NOTSET":
            pads = (0, (math.ceil(extent / stride) - 1) * stride + reach - extent)
        elif keeps_size:
            pads = (before := self.between(0, reach - 1), reach - 1 - before)
        else:
            most = kernel - 1 if is_pool else self.one_of(reach - 1, reach + 2)
            pads = (self.between(0, most), self.between(0, most))
        if extent + sum(pads) < reach or (is_pool and mode == "NOTSET" and max(pads) >= kernel):
            return 1, stride, 1, 0, 0
        # Where SAME would need a negative pad, the runtime crops or refuses, which the standard does not say.
        return (kernel, stride, dilation, *pads) if sum(pads) >= 0 else (stride, stride, 1, 0, -extent % stride)

    def _window(self, x, is_pool, dilates, keeps_size, ceil_mode=False):
        mode = self.one_of("NOTSET", "NOTSET", "NOTSET", "SAME_UPPER", "SAME_LOWER", *["VALID"] * (not keeps_size))
        axes = [
            self._axis(extent, widest, mode, is_pool, dilates, keeps_size)
            for extent, widest in zip(x.shape[2:], (5, 3), strict=True)
        ]
        kernel, strides, dilations, before, after = zip(*axes, strict=True)
        attributes = {"kernel_shape": kernel}
        attributes |= {"pads": before + after} if mode == "NOTSET" else {"auto_pad": mode}
        attributes |= {key: value for key, value in (("strides", strides), ("dilations", dilations)) if max(value) > 1}
        size = [_windows(extent, *axis, math.floor) for extent, axis in zip(x.shape[2:], axes, strict=True)]
        if ceil_mode and mode == "NOTSET":
            more = [_windows(extent, *axis, math.ceil) for extent, axis in zip(x.shape[2:], axes, strict=True)]
            # The runtime drops a window that starts past the input, as the standard does only from opset 22.
            if all((n - 1) * s < e + b for n, s, e, b in zip(more, strides, x.shape[2:], before, strict=True)):
                return Window(attributes | {"ceil_mode": 1}, tuple(more))
        return Window(attributes, tuple(size))

    def conv(self, x, keeps_shape=False):
        batch, channels = x.shape[:2]
        group = self.one_of(*(count for count in range(1, channels + 1) if channels % count == 0))
        filters = channels if keeps_shape else group * self.between(1, 2)
        attributes, size = self._window(x, False, True, keeps_shape)
        kernel = attributes["kernel_shape"] if self.between(0, 1) else attributes.pop("kernel_shape")
        inputs = [x.name, self.weight(filters, channels // group, *kernel)]
        inputs += [self.weight(filters)] if self.between(0, 1) else []
        largest = 2 * math.prod(kernel) * channels // group * x.largest + 2
        return self.node("Conv", inputs, (batch, filters, *size), largest, group=group, **attributes)

    def _ceil_mode(self):
        return self.opset >= 10 and self.between(0, 1)

    def max_pool(self, x, keeps_shape=False):
        attributes, size = self._window(x, True, self.opset >= 10, keeps_shape, self._ceil_mode())
        # A dilated window can miss the input altogether, and gives the lowest float.
        largest = _LARGEST + 1 if "dilations" in attributes else x.largest
        return self.node("MaxPool", [x.name], (*x.shape[:2], *size), largest, **attributes)

    def average_pool(self, x, keeps_shape=False):
        attributes, size = self._window(x, True, self.opset >= 19, keeps_shape, self._ceil_mode())
        shape, counts_pads = (*x.shape[:2], *size), self.between(0, 1)
        mean = self.node("AveragePool", [x.name], shape, x.largest, count_include_pad=counts_pads, **attributes)
        # No mean of up to 15 integers lands near an integer after this, so rounding cannot move the floor.
        scaled = self.node("Mul", [mean.name, self.constant(17 + 2**-0.5)], shape, 0)
        return self.node("Floor", [scaled.name], shape, 18 * x.largest)

    def pad(self, x):
        mode = self.one_of("constant", "constant", "constant", "reflect", "edge", *["wrap"] * (self.opset >= 19))
        least = -1 if mode == "constant" and x.shape[2] > 2 else 0
        most = [3 if mode in ("constant", "edge") else min(3, extent - 1) for extent in x.shape[2:]]
        rows, columns = [self.between(least, most[0]) for _ in "ab"], [self.between(0, most[1]) for _ in "ab"]
        channels = self.one_of(0, 0, 1) if mode == "constant" else 0
        pads = [0, 0, rows[0], columns[0], 0, channels, rows[1], columns[1]]
        shape = [extent + pads[axis] + pads[axis + 4] for axis, extent in enumerate(x.shape)]
        value = self.one_of(0, 3)
        if self.opset < 11:
            return self.node("Pad", [x.name], shape, x.largest + 3, pads=pads, mode=mode, value=float(value))
        axes = self.one_of(None, [1, 2, 3], [-1, -2, 1]) if self.opset >= 18 else None
        listed = [pads[axis % 4 + end] for end in (0, 4) for axis in axes or range(4)]
        inputs = [x.name, self.constant(listed, np.int64)]
        inputs += [self.constant(value)] if value else [""] * bool(axes)
        inputs += [self.constant(axes, np.int64)] if axes else []
        return self.node("Pad", inputs, shape, x.largest + 3, mode=mode)

    def batch_norm(self, x, keeps_shape=True):
        inputs = [x.name, *(self.weight(x.shape[1]) for _ in range(3)), self.constant(np.ones(x.shape[1]))]
        return self.node("BatchNormalization", inputs, x.shape, 2 * x.largest + 6, epsilon=0.0)

    def activation(self, x, keeps_shape=True):
        kind = self.one_of("Relu", "Neg", "Abs", "PRelu", "Identity")
        slope = [self.weight(x.shape[1], 1, 1)] if kind == "PRelu" else []
        return self.node(kind, [x.name, *slope], x.shape, 2 * x.largest)

    def broadcast(self, x, keeps_shape=True):
        _, channels, rows, columns = x.shape
        shapes = (), (columns,), (channels, 1, 1), (1, channels, 1, columns), (rows, 1), x.shape
        inputs = [x.name, self.weight(*self.one_of(*shapes))][:: self.one_of(1, -1)]
        return self.node(self.one_of("Add", "Sub", "Mul"), inputs, x.shape, 2 * x.largest + 2)

    def _branch(self, x):
        for _ in range(self.between(0, 2)):
            layers = self.conv, self.conv, self.max_pool, self.average_pool, self.activation, self.batch_norm
            x = layers[self.between(0, len(layers) - 1)](x, keeps_shape=True)
        return x

    def residual(self, x):
        left, right = self._branch(x), self._branch(x)
        kind = self.one_of("Add", "Sub", "Mul", "Sum", "Max")
        largest = left.largest * right.largest if kind == "Mul" else left.largest + right.largest
        return self.node(kind, [left.name, right.name], x.shape, largest)

    def strided_residual(self, x):
        """As where a ResNet halves its image: the shortcut skips rows that the other branch reads."""
        channels, stride = x.shape[1], self.between(2, 3)
        shape = (*x.shape[:2], *(math.ceil(extent / stride) for extent in x.shape[2:]))
        ends = [
            self.node(
                "Conv",
                [x.name, self.weight(channels, channels, kernel, kernel)],
                shape,
                18 * channels * x.largest,
                strides=[stride] * 2,
                pads=[kernel // 2] * 4,
            )
            for kernel in (3, 1)
        ]
        return self.node("Add", [end.name for end in ends], shape, sum(end.largest for end in ends))

    def concatenation(self, x):
        parts = [self._branch(x) for _ in range(self.between(2, 3))]
        axis = self.one_of(1, 1, 3, 2, *[-3, -2] * (self.opset >= 11))
        shape = list(x.shape)
        shape[axis] *= len(parts)
        return self.node("Concat", [part.name for part in parts], shape, max(p.largest for p in parts), axis=axis)


def _windows(extent, kernel, stride, dilation, before, after, rounded):
    return rounded((extent + before + after - (kernel - 1) * dilation - 1) / stride) + 1


_LAYERS = (
    *["conv"] * 5,
    *["max_pool", "average_pool", "pad", "residual"] * 2,
    *["batch_norm", "activation", "broadcast", "strided_residual", "concatenation"],
)


@st.composite
def cnns(draw):
    builder = Builder(draw, draw(st.sampled_from(OPSETS)))
    rows = builder.one_of(17, 12, 23, 32, 9, 8, 7, 5, 4, 3, 2)
    images = [Image("x", (builder.between(1, 2), builder.between(1, 3), rows, builder.between(1, 5)), 9)]
    for layer in draw(st.lists(st.sampled_from(_LAYERS), min_size=1, max_size=5)):
        if max(images[-1].shape) <= _TALLEST:
            images.append(getattr(builder, layer)(images[-1]))
    outputs = dict.fromkeys([images[-1], builder.one_of(images[-1], *images[:0:-1])])
    declared = [helper.make_tensor_value_info(x.name, TensorProto.FLOAT, x.shape) for x in (images[0], *outputs)]
    graph = helper.make_graph(builder.nodes, "cnn", declared[:1], declared[1:], builder.constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", builder.opset)], ir_version=10)


def integer_feeds(graph):
    random = np.random.default_rng(1)
    return {name: random.integers(-9, 10, graph.tensors[name].shape).astype(np.float32) for name in graph.inputs}
