"""Small convolutional graphs in both dialects, drawn from a seed, for the choice of strips."""

import random

import numpy as np

from optsolve.graph.graph import Graph
from optsolve.graph.op import Op
from optsolve.graph.tensor import Tensor


class Net:
    """Images are (height, width, channels), and only rows have strides."""

    def __init__(self, image, tflite):
        self.tflite, self.ops, self.tensors, self.images = tflite, [], [], {}
        self.input = self._image(image)

    def _image(self, image):
        name, (height, width, channels) = f"t{len(self.images)}", image
        self.images[name] = image
        self.tensors.append(Tensor.typed(name, "i8", (1, *image) if self.tflite else (1, channels, height, width)))
        return name

    def _weight(self, shape, value=None):
        self.tensors.append(Tensor.typed(f"w{len(self.tensors)}", "i32", shape, "weight", value))
        return self.tensors[-1].name

    def _op(self, kind, inputs, image, op_class, attributes=None, taps=0, scratch=0):
        work = taps * image[0] * image[1] * image[2]
        self.ops.append(Op(kind, inputs, (self._image(image),), attributes or {}, op_class, work, scratch))
        return self.ops[-1].name

    def conv(self, x, channels, kernel=1, stride=1, same=True, scratch=0):
        height, width, depth = self.images[x]
        same = same or kernel > min(height, width)
        image = (-(-height // stride), width) if same else ((height - kernel) // stride + 1, width - kernel + 1)
        if self.tflite:
            kind, shape = "tflite.CONV_2D", (channels, kernel, kernel, depth)
            attributes = {"padding": int(not same), "strideH": stride, "strideW": 1}
        else:
            kind, shape = "Conv", (channels, depth, kernel, kernel)
            pads = ((kernel - 1) // 2 * same,) * 2 + (kernel // 2 * same,) * 2
            attributes = {"pads": pads, "strides": (stride, 1)}
        inputs, taps = (x, self._weight(shape)), kernel * kernel * depth
        return self._op(kind, inputs, (*image, channels), "contraction", attributes, taps, scratch)

    def pad(self, x, top, bottom, left, right):
        height, width, channels = self.images[x]
        amounts = [(0, 0), (top, bottom), (left, right), (0, 0)]
        value = np.array(amounts if self.tflite else [0, 0, top, left, 0, 0, bottom, right])
        image = (height + top + bottom, width + left + right, channels)
        return self._op(self._kind("Pad"), (x, self._weight(value.shape, value)), image, "movement")

    def elementwise(self, *operands):
        kind = self._kind("Add" if len(operands) == 2 else "Relu")
        return self._op(kind, operands, self.images[operands[0]], "elementwise", taps=1)

    def opaque(self, operands, image):
        return self._op("mystery", tuple(operands), image, "opaque")

    def view(self, x):
        self.ops.append(Op("Reshape", (x,), (self._image(self.images[x]),), {}, "view", view_of=x))
        return self.ops[-1].name

    def _kind(self, name):
        return f"tflite.{name.upper()}" if self.tflite else name

    def graph(self):
        read = {name for op in self.ops for name in op.reads}
        return Graph("net", self.tensors, self.ops, [op.name for op in self.ops if op.name not in read])


def random_net(seed, op_count, tallest):
    """Mostly a chain whose channels swell and shrink, with residual adds, side branches and ops that cannot split."""
    draw = random.Random(seed)
    net = Net((draw.randint(3, tallest), draw.choice([5, 64]), draw.randint(1, 3)), tflite=draw.random() < 0.5)
    x = net.input
    for _ in range(op_count):
        x = draw.choice(list(net.images)) if draw.random() < 0.12 else x
        action = draw.choice(["conv"] * 6 + ["add", "add", "relu", "pad", "pad", "opaque", "view"])
        if action == "conv":
            channels = draw.choice([1, 2] if net.images[x][2] > 8 else [2, 16, 40])
            window = draw.choice([1, 1, 2, 3, 3, 5]), draw.choice([1, 1, 2, 3]), draw.random() < 0.6
            x = net.conv(x, channels, *window, scratch=draw.choice([0, 0, 0, 50]))
        elif action == "add":
            x = net.elementwise(x, draw.choice([name for name, image in net.images.items() if image == net.images[x]]))
        elif action == "pad":
            x = net.pad(x, *(draw.choice([0, 1, 1, 2]) for _ in range(4)))
        elif action == "opaque":
            x = net.opaque([x, draw.choice(list(net.images))], (*net.images[x][:2], 1))
        else:
            x = net.view(x) if action == "view" else net.elementwise(x)
    return net.graph()


def bottleneck(tflite):
    """Its two wide tensors are nearly all of its peak."""
    net = Net((24, 64, 2), tflite)
    net.conv(net.conv(net.conv(net.input, 32, 3), 32, 3), 2)
    return net.graph()
