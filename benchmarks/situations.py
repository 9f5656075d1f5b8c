"""The examples on a GPU, beside the same programs written the usual way. `python situations.py [PART...]`."""

import concurrent.futures
import contextlib
import functools
import http.client
import importlib.metadata
import io
import itertools
import json
import multiprocessing
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import plans
from plans import FOLDER, ROOT, SAMPLES
from timing import SECONDS, python_threads, report, run_parts

EXAMPLES = ROOT / "examples"
SOURCES = [str(EXAMPLES / name) for name in ("face_service", "speech_grpc", "video_actions")]
PROCESSES = 4
all_connected: Any = None
sys.path += SOURCES

plans.RECIPES["yolox"] = ("models/yolox-nano.onnx", {}, [])
plans.RECIPES["slowfast"] = (str(FOLDER / "slowfast.onnx"), {}, [])
for number, size in enumerate((12, 24, 48), start=1):
    name, shapes = f"mtcnn-{'pro'[number - 1]}net", [(rows, size, size, 3) for rows in (1, 16, 64)]
    plans.RECIPES[name] = (f"models/{name}.onnx", {f"input_{number}": ("float32", shapes)}, [])


def plan(name: str) -> Any:
    if name == "slowfast" and not (FOLDER / "slowfast.onnx").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        script = EXAMPLES / "video_actions/make_slowfast.py"
        subprocess.run([sys.executable, script, FOLDER / "slowfast.onnx", "--size", "341", "256"], check=True)
    return plans.plan(name)


@contextlib.contextmanager
def servers(*commands: list[Any]) -> Iterator[list[int]]:
    """Starts each Python command, and gives the ports that they announce."""
    path = os.pathsep.join([*SOURCES, str(ROOT / "benchmarks"), os.getenv("PYTHONPATH", "")])
    how = {"env": os.environ | {"PYTHONPATH": path, "FACE_MODELS": str(FOLDER)}, "text": True}
    started = [
        subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **how)
        for command in commands
    ]

    def port_of(process: subprocess.Popen[str]) -> int:
        loading = int(process.args[process.args.index("--workers") + 1]) if "--workers" in process.args else 1
        for line in process.stdout:
            if found := re.search(r"listening on port (\d+)", line):
                if (loading := loading - 1) == 0:
                    return int(found[1])
            elif "[INFO]" not in line:
                print(line, end="")
        raise SystemExit(f"{process.args} did not start")

    try:
        yield list(map(port_of, started))
    finally:
        for process in started:
            process.terminate()
        for process in started:
            said = [line for line in process.communicate()[0].splitlines() if "[INFO]" not in line]
            report("exit status, and what it said", process.returncode, *said or ["nothing"])


def join_clients(barrier: Any) -> None:
    global all_connected
    all_connected = barrier


def clients_here(connect: Callable[[int], Any], threads: int, is_alone: bool, seconds: float) -> float:
    calls = [connect(thread) for thread in range(threads)]
    if not is_alone:
        all_connected.wait()  # Rates add up only over the same stretch of time.
    return python_threads(calls.__getitem__, threads, seconds).rate


@functools.cache
def client_processes() -> concurrent.futures.Executor:
    context = multiprocessing.get_context("spawn")
    pool = concurrent.futures.ProcessPoolExecutor(PROCESSES, context, join_clients, (context.Barrier(PROCESSES),))
    list(pool.map(time.sleep, [0.5] * PROCESSES))
    return pool


def compare(what: str, connects: list[Callable[[int], Any]], clients: int, seconds: float) -> None:
    """Reports each server's rate, Treadle's first and the usual one second, under clients in other processes."""
    rates = []
    for connect in connects:
        pool, count = client_processes(), 1 if clients == 1 else PROCESSES
        task = (clients_here, connect, clients // count, count == 1, seconds)
        rates.append(sum(future.result() for future in [pool.submit(*task) for _ in range(count)]))
    report(f"{what}, {clients} at once", *rates, f"{rates[0] / max(rates[1], 1):.1f}x")


def poster(port: int, file: bytes, _thread: int) -> Callable[[int], bytes]:
    connection = http.client.HTTPConnection("127.0.0.1", port)

    def post(_count: int) -> bytes:
        connection.request("POST", "/faces", file)
        response = connection.getresponse()
        assert response.status == 200, response.read()
        return response.read()

    return post


def face_app_around(find: Callable[[bytes], Any]) -> Any:
    importlib.import_module("faces").Faces = lambda _folder: find
    return importlib.import_module("app").app


def app_without_models() -> Any:
    return face_app_around(lambda _file: [])


def post_worker_init(worker: Any) -> None:
    """gunicorn calls this in each worker that has loaded its models."""
    os.write(1, f"listening on port {worker.sockets[0].getsockname()[1]}\n".encode())


def gunicorn(app: str, workers: int, *options: str) -> list[str]:
    common = ["--config", "python:situations", "--threads", "16", "--bind", "127.0.0.1:0", "--timeout", "600"]
    return ["-m", "gunicorn", "--no-control-socket", *common, "--workers", str(workers), *options, app]


def face_files() -> dict[str, bytes]:
    import cv2
    from pictures import jpeg_of

    photograph = cv2.imread(str(SAMPLES / "images/astronaut.png"))[:288]
    sizes = {"640x360": (640, 360), "1920x1080": (1920, 1080)}
    return {name: jpeg_of(photograph, size) for name, size in sizes.items()}


def faces() -> None:
    for name in ("scrfd", "ultraface", "mtcnn-pnet", "mtcnn-rnet", "mtcnn-onet"):
        plan(name)
    apps = ("app:app", "situations_usual:face_app()", "situations:app_without_models()")
    clients_by_workers = {1: (1, 16), 4: (32,)}
    isolated = gunicorn(apps[0], 4, "--preload", "--env", "FACE_ISOLATED=1")
    print("With Treadle, the usual way, with no model; and with four workers, isolated.")
    with servers(*(gunicorn(app, workers) for workers in clients_by_workers for app in apps), isolated) as ports:
        for name, file in face_files().items():
            for i, (workers, counts) in enumerate(clients_by_workers.items()):
                own_ports = ports[len(apps) :] if i else ports[: len(apps)]
                connects = [functools.partial(poster, port, file) for port in own_ports]
                report("the face", *([face["box"] for face in json.loads(each(0)(0))["faces"]] for each in connects))
                for clients in counts:
                    if workers > 1:  # The memory that a worker shares takes half a second to grow.
                        compare("warming up", connects, clients, 0.7)
                    compare(f"{name}, {workers} workers", connects, clients, SECONDS)


def silero_file() -> Any:
    return importlib.metadata.distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k_sequence.onnx")


def recordings() -> list[list[bytes]]:
    import client

    return [list(client.read(str(path))) for path in sorted(SAMPLES.glob("audio/*.flac"))]


def talker(port: int, recorded: list[list[bytes]], thread: int) -> Callable[[int], list[Any]]:
    import grpc
    from server import messages, services

    stub = services.SpeechStub(grpc.insecure_channel(f"localhost:{port}"))
    audio = [[messages.Audio(samples=piece) for piece in pieces] for pieces in recorded]
    return lambda count: list(stub.Transcribe(iter(audio[(thread + count) % len(audio)])))


def speech() -> None:
    encoder, vocabulary, recorded = plan("speech"), FOLDER / "vocab.json", recordings()
    vocabulary.write_text(json.dumps({chr(65 + number): number for number in range(32)}))
    ours = [EXAMPLES / "speech_grpc/server.py", silero_file(), encoder, vocabulary]
    usual = [ROOT / "benchmarks/situations_usual.py", vocabulary]
    with servers([*ours, "--address", "localhost:0"], usual) as ports:
        connects = [functools.partial(talker, port, recorded) for port in ports]
        report("phrases in each recording", *([len(connect(i)(0)) for i in range(3)] for connect in connects))
        for clients in (1, 16):
            compare("recordings", connects, clients, (1 if clients == 1 else 3) * SECONDS)


def video() -> None:
    import cv2
    import situations_usual
    import video_actions

    import treadle

    def frames(repeats: int) -> Iterator[Any]:
        source = str(SAMPLES / "video/sign-walk.mkv")
        return itertools.chain.from_iterable(video_actions.Video(source) for _ in range(repeats))

    detector = treadle.Detector(plan("yolox"), bgr=True)
    actions = video_actions.Actions(plan("slowfast"), next(frames(1)), detector.device)

    def ours(source: Iterator[Any], out: Any) -> None:
        video_actions.process(video_actions.clips(source, detector), actions, [], out)

    def only_encode(_source: Iterator[Any], out: Any) -> None:
        for frame in decoded * repeats:
            out.write(frame)

    def measure(process: Callable[[Iterator[Any], Any], None]) -> tuple[float, str]:
        out = cv2.VideoWriter(str(FOLDER / "out.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 30, (640, 480))
        start = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()) as lines:
            process(frames(repeats), out)
        out.release()
        people = sum(len(json.loads(line)["people"]) for line in lines.getvalue().splitlines())
        return repeats * len(decoded) / (time.perf_counter() - start), f"{people} people"

    decoded, repeats = list(frames(1)), max(1, round(6 * SECONDS))
    for process in (ours, situations_usual.video(), only_encode):
        measure(process)
        report(f"frames/s, {process.__qualname__.split('.')[-1]}", *measure(process))


if __name__ == "__main__":
    run_parts({part.__name__: part for part in (faces, video, speech)}, sys.argv[1:])
