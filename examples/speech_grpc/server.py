"""Transcribes many clients' speech at once, over gRPC."""

import argparse
import concurrent.futures
import pathlib
import signal
from collections.abc import Iterator
from typing import Any

import grpc
from transcriber import Transcriber

import treadle

THREADS = 64
messages, services = grpc.protos_and_services("speech.proto")


class Speech(services.SpeechServicer):
    def __init__(self, transcribe: Transcriber) -> None:
        self.transcribe = transcribe

    def Transcribe(self, requests: Iterator[Any], context: grpc.ServicerContext) -> Iterator[Any]:
        try:
            for start, end, text in self.transcribe(request.samples for request in requests):
                yield messages.Phrase(start=start, end=end, text=text)
        except treadle.Error as error:
            context.abort(grpc.StatusCode.UNAVAILABLE, str(error))


def serve(transcribe: Transcriber, address: str) -> None:
    # A stream holds its thread, so one past the last thread is refused and not left waiting.
    server = grpc.server(
        concurrent.futures.ThreadPoolExecutor(THREADS),
        options=[("grpc.so_reuseport", 0)],
        maximum_concurrent_rpcs=THREADS,
    )
    services.add_SpeechServicer_to_server(Speech(transcribe), server)
    port = server.add_insecure_port(address)
    server.start()
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: server.stop(grace=5))
    print(f"listening on port {port}", flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("silero", "encoder", "vocabulary"):
        parser.add_argument(name, type=pathlib.Path)
    parser.add_argument("--address", default="localhost:50051")
    options = parser.parse_args()
    try:
        serve(Transcriber(options.silero, options.encoder, options.vocabulary), options.address)
    except (treadle.Error, OSError, RuntimeError) as error:  # gRPC raises the last where it cannot listen.
        raise SystemExit(error) from None
    except KeyboardInterrupt:  # While the models load.
        raise SystemExit(130) from None
