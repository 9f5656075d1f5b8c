"""Writes a network with a dynamic 5-D input and a deconvolution, and random weights, as ONNX."""

import argparse

import numpy as np
import onnx
import onnx.parser

GRAPH = """
<ir_version: 9, opset_import: ["" : 17]>
volume (float[1, 1, depth, height, width] volume) => (float[1, 1, ?, ?, ?] mask) {
    a = Conv<strides = [2, 2, 2], pads = [1, 1, 1, 1, 1, 1]>(volume, down)
    b = Relu(a)
    c = Conv<pads = [1, 1, 1, 1, 1, 1]>(b, first)
    d = Relu(c)
    e = Conv<pads = [1, 1, 1, 1, 1, 1]>(d, second)
    f = Relu(e)
    mask = ConvTranspose<strides = [2, 2, 2]>(f, up)
}
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path")
parser.add_argument("--channels", type=int, default=128)
options = parser.parse_args()
n = options.channels
shapes = {"down": (n, 1, 3, 3, 3), "first": (n, n, 3, 3, 3), "second": (n, n, 3, 3, 3), "up": (n, 1, 2, 2, 2)}
random = np.random.default_rng(0)
model = onnx.parser.parse_model(GRAPH)
for name, shape in shapes.items():
    weights = random.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
onnx.save(model, options.path)
