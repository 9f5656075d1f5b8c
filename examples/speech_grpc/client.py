"""Sends a recording to the server, and prints each phrase as it comes back."""

import argparse
import signal
from collections.abc import Iterator

import av
import grpc

messages, services = grpc.protos_and_services("speech.proto")


def read(path: str) -> Iterator[bytes]:
    """Any audio that FFmpeg reads, as 16-bit mono at 16 kHz, a second at a time."""
    resampler = av.AudioResampler("s16", "mono", 16000, frame_size=16000)
    with av.open(path) as source:
        if not source.streams.audio:
            raise ValueError("it holds no audio")
        for frame in source.decode(audio=0):
            yield from (piece.to_ndarray().tobytes() for piece in resampler.resample(frame))
    yield from (piece.to_ndarray().tobytes() for piece in resampler.resample(None))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording")
    parser.add_argument("--address", default="localhost:50051")
    options = parser.parse_args()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it with no traceback.
    try:
        # Read first, as gRPC hides the cause of an error in a stream of requests.
        audio = [messages.Audio(samples=samples) for samples in read(options.recording)]
        with grpc.insecure_channel(options.address) as channel:
            for phrase in services.SpeechStub(channel).Transcribe(iter(audio)):
                print(f"{phrase.start:7.2f} {phrase.end:7.2f}  {phrase.text}", flush=True)
    except (av.FFmpegError, ValueError) as error:
        raise SystemExit(f"cannot read {options.recording}: {error}") from None
    except grpc.RpcError as error:
        raise SystemExit(f"{options.address}: {error.details()}") from None
