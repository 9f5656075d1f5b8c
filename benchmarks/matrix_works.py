"""The matrix's models, and what is measured on each."""

from typing import NamedTuple

CALLERS = (1, 8, 128, 1024)
CURVE = (1, 2, 4, 8, 16, 32, 64, 128, 1024)
IN_PROCESS = ("C++", "threads", "asyncio", "map")
ELSEWHERE = ("isolated", "HTTP", "gRPC", "the command")
ON_CARD = ("C++, on the card", "threads, on the card")
BURST_PERCENTS = (30, 70, 95)


class Work(NamedTuple):
    title: str
    #: The name of a plan, for TensorRT, or of a class in networks.py, for PyTorch.
    source: str
    #: For PyTorch, one request's type and shape.
    example: tuple[str, tuple[int, ...]] | None = None
    ways: tuple[str, ...] = IN_PROCESS
    callers: tuple[int, ...] = CALLERS
    #: The batch sizes of the hand-written batcher. Each but the first is tried as its largest.
    rows: tuple[int, ...] = ()
    #: The size at which the engine is fastest.
    best_rows: int = 1
    #: The most threads that get a graph each. Past these, more only slow each other.
    graphs: int = 16
    #: How many different requests there are, so that no cache holds them all.
    requests: int = 128
    bursts: bool = False
    #: Other servers, each with its (workers, batch size, delay in ms) and the callers that it is tried with.
    servers: tuple[tuple[str, tuple[int, int, int], tuple[int, ...]], ...] = ()


IMAGE = ("float32", (1, 3, 224, 224))
CLIP = ("float32", (1, 3, 32, 512, 512))
RESNET = Work("ResNet-50", "resnet", rows=(8, 32, 64), best_rows=64)
# The fewest workers do best for few callers. The most callers come last, as a server may be left with their requests.
RESNET_SERVERS = (
    ("triton", (1, 32, 0), (1, 8)),
    ("triton", (4, 32, 0), CALLERS),
    ("triton", (8, 32, 0), (128,)),
    ("mosec", (1, 1, 1), (1, 8)),
    ("mosec", (8, 32, 1), (128, 1024)),
)
MNIST_SERVERS = (
    ("triton", (1, 16, 0), (1, 8)),
    ("triton", (6, 32, 0), (8, 128, 1024)),
    ("mosec", (1, 1, 1), (1,)),
    ("mosec", (1, 8, 1), (8,)),
    ("mosec", (4, 32, 1), (128, 1024)),
)

WORKS = {
    "resnet": RESNET._replace(
        ways=IN_PROCESS + ON_CARD + ELSEWHERE, callers=CURVE, bursts=True, servers=RESNET_SERVERS
    ),
    "mnist": Work("MNIST", "mnist", ways=IN_PROCESS + ELSEWHERE, bursts=True, servers=MNIST_SERVERS),
    "resnet_torch": RESNET._replace(
        title="ResNet-50 on PyTorch", source="ResNet50", example=IMAGE, ways=IN_PROCESS + ON_CARD, callers=CURVE
    ),
    "transformer": Work("ViT-B/16 on PyTorch", "VisionTransformer", IMAGE, rows=(8, 32, 64), best_rows=64, graphs=8),
    "segmenter": Work("a U-Net", "segmenter", ways=(*IN_PROCESS, "isolated"), best_rows=8, requests=32),
    "ranker": Work("a ranker of 30 inputs", "ranker", ways=(*IN_PROCESS, "isolated"), rows=(16, 64), best_rows=64),
    "clips": Work("100 MB clips on PyTorch", "ClipClassifier", CLIP, callers=(1, 8, 128), graphs=8, requests=8),
    "scrfd": Work("SCRFD 500M", "scrfd", ways=("C++", "threads"), callers=(1, 8, 128), requests=32),
    "ultraface": Work("Ultra-Light", "ultraface", ways=("C++", "threads"), callers=(1, 8, 128)),
    "resnet_uint8": RESNET._replace(
        title="ResNet-50 on PyTorch, uint8",
        source="ResNet50",
        example=("uint8", IMAGE[1]),
        ways=("threads", "map"),
        callers=(128,),
        graphs=8,
    ),
}
