"""Tiny networks, each written as ONNX and as a function that works on both NumPy's arrays and PyTorch's."""

import dataclasses
from collections.abc import Callable

import numpy as np

ONNX_TYPES = {"float32": "float", "float64": "double", "float8_e4m3fn": "float8e4m3fn", "float8_e5m2": "float8e5m2"}


@dataclasses.dataclass(frozen=True)
class Net:
    """Tensors are `name: (dtype, shape)`. An extent that varies is a name, whose (min, opt, max) is in `extents`."""

    name: str
    inputs: dict
    outputs: dict
    nodes: str
    function: Callable | None = None
    extents: dict = dataclasses.field(default_factory=lambda: {"n": (1, 1, 8)})

    def onnx(self):
        import onnx.parser

        def declare(tensors):
            return ", ".join(
                f"{ONNX_TYPES.get(dtype, dtype)}{list(shape) or ''} {name}".replace("'", "")
                for name, (dtype, shape) in tensors.items()
            )

        graph = f"{self.name} ({declare(self.inputs)}) => ({declare(self.outputs)}) {{ {self.nodes} }}"
        return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> {graph}').SerializeToString()

    def ranges(self, **extents):
        """The `shapes` option, with `extents` in place of the net's own."""
        extents = self.extents | extents
        return {
            name: tuple(tuple(extents[axis][end] if axis in extents else axis for axis in shape) for end in range(3))
            for name, (_, shape) in self.inputs.items()
        }

    def request(self, seed=0, **extents):
        """Whole numbers, which every back end computes with exactly. No two seeds give the same request."""
        extents = {axis: usual for axis, (_, usual, _) in self.extents.items()} | extents
        random = np.random.default_rng(seed)
        request = {}
        for name, (dtype, shape) in self.inputs.items():
            request[name] = random.integers(1, 100, [extents.get(axis, axis) for axis in shape]).astype(dtype)
            request[name].flat[:1] = seed
        return request

    def answer(self, **request):
        results = self.function(**request)
        return dict(zip(self.outputs, results if isinstance(results, tuple) else (results,), strict=True))

    def check(self, outputs, request):
        expected = self.answer(**request)
        assert set(outputs.keys()) == set(expected)
        for name, array in expected.items():
            assert (outputs[name].dtype, outputs[name].shape) == (array.dtype, array.shape)
            is_right = np.array_equal(outputs[name], array) or (
                array.dtype.kind == "f" and np.allclose(outputs[name], array, rtol=1e-5, atol=1e-3)
            )
            assert is_right, f"{name} is {outputs[name]}, and should be {array}"

    def check_call(self, model, seed=0, **extents):
        request = self.request(seed, **extents)
        self.check(model(request), request)


def floats(*shape):
    return "float32", shape


def constant(name, *values):
    return f"{name} = Constant <value = int64[{len(values)}] {{{', '.join(map(str, values))}}}> ()\n"


_TWICE_PLUS_ONE = "one = Constant <value = float[1, 1] {1}> () twice = Add(x, x) y = Add(twice, one)"

AFFINE = Net("affine", {"x": floats("n", 16)}, {"y": floats("n", 16)}, _TWICE_PLUS_ONE, lambda x: x + x + 1)

FIXED_AT_EIGHT = Net("fixed_at_eight", {"x": floats(8, 16)}, {"y": floats(8, 16)}, _TWICE_PLUS_ONE, AFFINE.function, {})

ANY_LENGTH = Net(
    "any_length",
    {"x": floats("n", "t")},
    {"y": floats("n", "t")},
    _TWICE_PLUS_ONE,
    AFFINE.function,
    {"n": (1, 1, 4), "t": (2, 16, 4096)},
)

VOLUME = Net(
    "volume",
    {"x": floats("n", 2, "d", "h", "w")},
    {"y": floats("n", "d", "h", "w")},
    constant("axis", 1) + "y = ReduceSum <keepdims = 0> (x, axis)",
    lambda x: x.sum(1),
    {"n": (1, 1, 4), "d": (2, 4, 8), "h": (2, 4, 8), "w": (2, 4, 8)},
)

_PAIRS = ["bc", "aa", "cb", "ab", "cc", "ba", "ac", "bb", "ca"]
THREE_IN_NINE_OUT = Net(
    "three_in_nine_out",
    {name: floats(1, 4) for name in "cab"},
    {pair: floats(1, 4) for pair in _PAIRS},
    " ".join(f"{pair}_product = Mul({pair[0]}, {pair[1]}) {pair} = Add({pair}_product, {pair[0]})" for pair in _PAIRS),
    lambda c, a, b: tuple(v[left] * v[right] + v[left] for v in [{"a": a, "b": b, "c": c}] for left, right in _PAIRS),
    {},
)

TOKENS = Net(
    "tokens",
    {"ids": ("int64", (1, 4))},
    {"twice": ("int64", (1, 4))},
    "twice = Add(ids, ids)",
    lambda ids: ids + ids,
    {},
)

MINUS_TIME_MEAN = Net(
    "minus_time_mean",
    {"x": floats("n", "t")},
    {"y": floats("n", "t")},
    constant("axis", 1) + "mean = ReduceMean(x, axis) y = Sub(x, mean)",
    lambda x: x - x.mean(1)[:, None],
    {"n": (1, 1, 4), "t": (1, 16, 32)},
)

MINUS_BATCH_MEAN = Net(
    "minus_batch_mean",
    {"x": floats("n", 4)},
    {"y": floats("n", 4)},
    constant("axis", 0) + "mean = ReduceMean(x, axis) y = Sub(x, mean)",
    lambda x: x - x.mean(0),
)

FOLDED_BATCH = Net(
    "folded_batch",
    {"x": floats("n", 8)},
    {"y": floats("m", 2)},
    constant("shape", -1, 2) + "twice = Add(x, x) across = Transpose(twice) y = Reshape(across, shape)",
    lambda x: (x + x).T.reshape(-1, 2),
)

ENCODER = Net(
    "encoder",
    {"x": floats("n", "t")},
    {"frames": floats("n", "t"), "halved": floats("n", "u"), "total": floats("n")},
    constant("zero", 0)
    + constant("one", 1)
    + constant("two", 2)
    + constant("end", 2**31 - 1)
    + "frames = Add(x, x) halved = Slice(frames, zero, end, one, two) total = ReduceSum <keepdims = 0> (x, one)",
    lambda x: (x + x, (x + x)[:, ::2], x.sum(1)),
    {"n": (1, 1, 2), "t": (1, 16, 32)},
)

# The state's batch axis is its second, and the order of the steps changes the answer.
RECURRENT = Net(
    "recurrent",
    {"x": floats("n", 4), "state": floats(2, "n", 4)},
    {"y": floats("n", 4), "next": floats(2, "n", 4)},
    constant("axis", 0) + "next = Sub(x, state) y = ReduceSum <keepdims = 0> (next, axis)",
    lambda x, state: ((x - state).sum(0), x - state),
)

OUTER_PRODUCT = Net(
    "outer_product",
    {"x": floats(1, "t")},
    {"y": floats("t", "t")},
    "column = Transpose(x) y = Mul(column, x)",
    lambda x: x.T * x,
    {"t": (1, 8, 4096)},
)

EXPAND = Net(
    "expand",
    {"x": floats(1, 1), "size": ("int64", (2,))},
    {"y": floats("r", "c")},
    "twice = Add(x, x) y = Expand(twice, size)",
    lambda x, size: np.broadcast_to(x + x, size),
    {},
)

_TAPS = ", ".join(f"{tap:.3f}" for tap in np.random.default_rng(0).normal(size=8 * 4 * 8))
DECONVOLUTION_3D = Net(
    "deconvolution_3d",
    {"x": floats(1, 8, 8, 8, 8)},
    {"y": floats(1, 4, 16, 16, 16)},
    f"w = Constant <value = float[8, 4, 2, 2, 2] {{{_TAPS}}}> () y = ConvTranspose <strides = [2, 2, 2]> (x, w)",
    extents={},
)

NONZERO = Net(
    "nonzero",
    {"x": floats("n", 8)},
    {"hits": ("int64", ("k", 2))},
    "across = NonZero(x) hits = Transpose(across)",
    lambda x: np.argwhere(x) if isinstance(x, np.ndarray) else x.nonzero(),
)
