"""Starts Treadle, Triton and mosec on loopback. docs/server.md says how to fill the folder of peers."""

import contextlib
import dataclasses
import itertools
import os
import pathlib
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
import urllib.request
import venv

import psutil
from serving_load import Arrays, Post, datatype_of, post_of
from serving_work import INPUTS, OUTPUTS

HERE = pathlib.Path(__file__).resolve().parent
_ports = itertools.count(int(os.environ.get("BENCHMARK_PORT", "18000")), 2)


@dataclasses.dataclass
class Server:
    """HTTP is on `port`, and gRPC on the next."""

    kind: str
    setup: str
    port: int
    process: subprocess.Popen[bytes]
    log: pathlib.Path

    def wait_until_ready(self, seconds: float = 180) -> None:
        address = f"http://127.0.0.1:{self.port}" + ("/metrics" if self.kind == "mosec" else "/v2/health/ready")
        limit = time.monotonic() + seconds
        while self.process.poll() is None and time.monotonic() < limit and "Traceback" not in self.log.read_text():
            with contextlib.suppress(OSError), urllib.request.urlopen(address, timeout=1):
                # mosec listens before its workers have loaded.
                if self.kind != "mosec" or self.log.read_text().count("worker ready") == int(self.setup.split()[0]):
                    return
            time.sleep(0.1)
        lines = [line for line in self.log.read_text().splitlines() if not line.startswith(("|", "+"))]
        raise RuntimeError("\n".join([f"{self.kind} did not start:", *lines[-25:]]))

    @property
    def protocols(self) -> tuple[str, ...]:
        return ("HTTP",) if self.kind == "mosec" else ("HTTP", "gRPC")

    def post(self, model: str, inputs: Arrays) -> Post:
        if self.kind == "mosec":
            return Post(f"http://127.0.0.1:{self.port}/inference", {}, b"".join(x.tobytes() for x in inputs.values()))
        return post_of(self.port, model, inputs)

    def host_mebibytes(self) -> int:
        """What its processes hold that is no file's, and the libraries once."""
        own, libraries = 0, 0
        # Treadle's workers are in a session of their own, and its log names them.
        workers = [psutil.Process(int(number)) for number in re.findall(r"worker +process (\d+)", self.log.read_text())]
        roots = [psutil.Process(self.process.pid), *(worker.parent() for worker in workers)]
        for process in {process for root in roots for process in (root, *root.children(recursive=True))}:
            folder = pathlib.Path(f"/proc/{process.pid}")
            lines = ((folder / "smaps_rollup").read_text() + (folder / "status").read_text()).splitlines()
            sizes = {line.split(":")[0]: int(line.split()[1]) for line in lines if line.endswith(" kB")}
            own += sizes.get("Pss_Anon", 0) + sizes.get("Pss_Shmem", 0)
            libraries = max(libraries, sizes.get("RssFile", 0))
        return (own + libraries) >> 10

    def stop(self) -> None:
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(0.5 if self.kind == "mosec" else 10)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class Launcher:
    """Stops the servers that it started as its `with` block ends. Without `peers`, it can start only Treadle."""

    def __init__(self, peers: pathlib.Path | None, scratch: pathlib.Path) -> None:
        self.scratch, self.started = scratch, []
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        if peers:
            self._set_up(peers.resolve())

    def __enter__(self) -> "Launcher":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_all()

    def _set_up(self, peers: pathlib.Path) -> None:
        scratch = self.scratch
        self.triton_home = peers / "pytriton" / "tritonserver"
        version = "{}.{}".format(*sys.version_info)
        stub = self.triton_home / "python_backend_stubs" / version / "triton_python_backend_stub"
        for program in (
            shutil.copy(stub, self.triton_home / "backends" / "python"),
            self.triton_home / "bin/tritonserver",
        ):
            os.chmod(program, 0o755)
        # Triton's Python ignores PYTHONPATH and needs NumPy 1, so it gets an environment in which the peers come first.
        venv.create(scratch / "venv", symlinks=True)
        shutil.copy(peers / "bin/mosec", scratch / "venv/bin")
        folders = [peers, HERE, *map(os.path.abspath, sys.path)]
        (scratch / f"venv/lib/python{version}/site-packages/peers.pth").write_text("\n".join(map(str, folders)))

    def _start(self, kind: str, setup: str, port: int, command: list[object], **environment: object) -> Server:
        log = self.scratch / f"{port}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "TERM", *map(str, command)],  # It ends even if this process is killed.
                env=os.environ | {key: str(value) for key, value in environment.items()},
                stdout=output,
                stderr=output,
                cwd=self.scratch,
                start_new_session=True,
            )
        self.started.append(Server(kind, setup, port, process, log))
        return self.started[-1]

    def stop_all(self) -> None:
        for server in self.started:
            server.process.terminate()
        while self.started:
            self.started.pop().stop()

    def treadle_on(self, *arguments: object) -> Server:
        port = next(_ports)
        ports = ["--http-port", port, "--grpc-port", port + 1, "--metrics-port", 0]
        return self._start("Treadle", "defaults", port, [sys.executable, "-m", "treadle", "serve", *arguments, *ports])

    def treadle(self, work: str, *options: object) -> Server:
        file = self.scratch / work / "net.py"
        file.parent.mkdir(exist_ok=True)
        if not file.exists():
            imports = f"import sys\nsys.path.insert(0, {str(HERE)!r})\nimport serving_work\n"
            file.write_text(f"{imports}model = serving_work.for_treadle({work!r})\n")
        return self.treadle_on(file, *options)

    def triton_on(self, repository: pathlib.Path, *options: object, setup: str = "", **environment: object) -> Server:
        port = next(_ports)
        command = [
            self.triton_home / "bin/tritonserver",
            f"--model-repository={repository}",
            f"--backend-directory={self.triton_home / 'backends'}",
            *("--http-address=127.0.0.1", f"--http-port={port}", "--grpc-address=127.0.0.1", f"--grpc-port={port + 1}"),
            *("--allow-metrics=false", "--disable-auto-complete-config", "--exit-timeout-secs=0"),
            "--backend-config=python,shm-default-byte-size=67108864",
            "--backend-config=python,stub-timeout-seconds=180",
            *options,
        ]
        environment |= {
            "PATH": f"{self.scratch / 'venv/bin'}:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": f"{sys.base_prefix}/lib:{os.environ.get('LD_LIBRARY_PATH', '')}",
            "OMP_NUM_THREADS": 1,
        }
        return self._start("Triton", setup, port, command, **environment)

    def triton(self, work: str, workers: int, rows: int, delay_ms: int) -> Server:
        folder = self.scratch / f"triton-{work}-{workers}-{rows}-{delay_ms}" / "net"
        (folder / "1").mkdir(parents=True)
        (folder / "1" / "model.py").write_text("from serving_work import TritonPythonModel\n")
        tensors = [
            f'{side} {{ name: "{name}" data_type: TYPE_{datatype_of(dtype)} dims: {list(shape)} }}'
            for side, name, (dtype, shape) in (("input", "image", INPUTS[work]), ("output", "output", OUTPUTS[work]))
        ]
        (folder / "config.pbtxt").write_text(
            f'backend: "python" max_batch_size: {rows} {" ".join(tensors)} '
            f"instance_group {{ count: {workers} kind: KIND_CPU }} "
            f"dynamic_batching {{ max_queue_delay_microseconds: {delay_ms * 1000} }}"
        )
        return self.triton_on(folder.parent, setup=_describe(workers, rows, delay_ms), WORK=work, ROWS=rows)

    def mosec(self, work: str, workers: int, rows: int, delay_ms: int) -> Server:
        port = next(_ports)
        command = [self.scratch / "venv/bin/python", HERE / "serving_work.py", "--address", "127.0.0.1", "--port", port]
        command += ["--path", self.scratch / f"mosec-{port}", "--log-level", "error", "--timeout", 60000]
        return self._start(
            "mosec",
            _describe(workers, rows, delay_ms),
            port,
            command,
            OMP_NUM_THREADS=1,
            WORK=work,
            WORKERS=workers,
            ROWS=rows,
            DELAY_MS=delay_ms,
        )


def _describe(workers: int, rows: int, delay_ms: int) -> str:
    return f"{workers} workers, batch {rows}, {delay_ms} ms"
