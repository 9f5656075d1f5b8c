"""examples/speech_grpc. The generated models hear loud frames as speech, and spell a letter for each level."""

import contextlib
import difflib
import json
import queue
import signal
import socket
import struct

import numpy as np
import pytest

from support import examples, files
from support.nets import Net
from support.samples import sample
from support.threads import at_once

grpc = pytest.importorskip("grpc")
pytest.importorskip("grpc_tools")
pytest.importorskip("av")
client = examples.module("speech_grpc", "client")
transcriber = examples.module("speech_grpc", "transcriber")

LOUDNESS = Net(
    "loudness",
    {"input": ("float32", ("n", 576)), "h": ("float32", (1, 1, 128)), "c": ("float32", (1, 1, 128))},
    {"scores": ("float32", ("n",)), "hn": ("float32", (1, 1, 128)), "cn": ("float32", (1, 1, 128))},
    """axis = Constant<value_ints = [1]>()  gain = Constant<value_float = 5.0>()  size = Abs(input)
       peak = ReduceMax<keepdims = 0>(size, axis)  scores = Mul(peak, gain)  hn = Identity(h)  cn = Identity(c)""",
)
# Scores a blank, "A" and "B" by each step's mean: nothing in silence, A above it and B below.
LEVELS = Net(
    "levels",
    {"audio": ("float32", (1, "t"))},
    {"letters": ("float32", (1, "steps", 3))},
    """shape = Constant<value_ints = [1, -1, 320]>()  axis = Constant<value_ints = [2]>()
       gains = Constant<value = float[3] {0, 1, -1}>()  blank = Constant<value = float[3] {0.5, 0, 0}>()
       steps = Reshape(audio, shape)  level = ReduceMean(steps, axis)  scaled = Mul(level, gains)
       letters = Add(scaled, blank)""",
)


def recording(*words):
    """Each word, between pauses of a second. A word needs as many a's as b's."""
    levels = [level for word in words for level in [0] * 5 + [{"a": 12000, "b": -12000}[letter] for letter in word]]
    return np.repeat([*levels, 0, 0, 0], 3200).astype("<i2")


def wav(samples, bits=16, floats=False, extensible=False, chunks=b"", size=None, rate=16000, channels=1):
    samples = np.repeat(samples, rate // 16000 * channels).astype(np.int64)
    if floats:
        data = (samples / 32768).astype("<f4").tobytes()
    else:
        data = (samples << 16).astype("<i4").view("u1").reshape(-1, 4)[:, 4 - bits // 8 :]
        data = (data ^ 128 if bits == 8 else data).tobytes()
    tag, block = 3 if floats else 1, channels * bits // 8
    form = struct.pack("<HHIIHH", 0xFFFE if extensible else tag, channels, rate, rate * block, block, bits)
    if extensible:
        form += struct.pack("<HHIH", 22, bits, 4, tag) + bytes.fromhex("000000001000800000aa00389b71")
    body = b"WAVEfmt " + struct.pack("<I", len(form)) + form + chunks + b"data"
    body += struct.pack("<I", len(data) if size is None else size) + data
    return b"RIFF" + struct.pack("<I", len(body) if size is None else size) + body


@contextlib.contextmanager
def server(folder, *models):
    log = folder / "server.log"
    arguments = (*models, "--address", "localhost:0")
    with examples.serving("speech_grpc/server.py", *arguments, announces=r"port (\d+)", log=log) as (process, port):
        yield f"localhost:{port}"
    assert (process.returncode, log.read_text()) == (0, f"listening on port {port}\n")


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speech")
    (folder / "vocab.json").write_text(json.dumps({"<pad>": 0, "A": 1, "B": 2}))
    with server(folder, files.onnx_file(LOUDNESS), files.onnx_file(LEVELS), folder / "vocab.json") as address:
        yield address


def transcribe(address, pieces):
    with grpc.insecure_channel(address) as channel:
        requests = (client.messages.Audio(samples=piece) for piece in pieces)
        return [phrase.text for phrase in client.services.SpeechStub(channel).Transcribe(requests, timeout=200)]


def test_each_of_16_clients_gets_its_own_words_however_its_audio_is_cut(address):
    def talk(caller):
        words = ["ab" * (1 + caller), "ba" * (1 + caller % 3)]
        audio, step = recording(*words).tobytes(), 1001 + 4999 * caller
        assert transcribe(address, [audio[start : start + step] for start in range(0, len(audio), step)]) == words

    at_once(16, talk)


def test_a_phrase_comes_back_before_the_recording_ends(address):
    requests = queue.SimpleQueue()
    requests.put(client.messages.Audio(samples=recording("ab").tobytes()))
    with grpc.insecure_channel(address) as channel:
        replies = client.services.SpeechStub(channel).Transcribe(iter(requests.get, None), timeout=30)
        phrase = next(replies)
        requests.put(None)
        assert (phrase.text, list(replies)) == ("ab", [])
    assert phrase.start < 1 < 1.4 < phrase.end


@pytest.mark.parametrize("pieces", [[], [b""], [b"x"], [bytes(64000)]], ids=["none", "empty", "a byte", "silence"])
def test_no_speech_gives_no_phrase(address, pieces):
    assert transcribe(address, pieces) == []


@pytest.mark.parametrize("seed", range(20))
def test_phrases_hold_all_the_speech_once_and_fit_the_encoder(seed):
    random = np.random.default_rng(seed)
    scores = np.repeat(random.random(30), random.choice([1, 5, 20, 700], 30))
    frames = np.repeat(np.arange(len(scores)), transcriber.FRAME).reshape(len(scores), -1)
    heard = []
    for first, audio in transcriber.phrases(zip(frames, scores, strict=True)):
        assert audio[0] * transcriber.FRAME == first and len(audio) <= transcriber.LENGTHS[-1]
        heard += audio[:: transcriber.FRAME].tolist()
    assert heard == sorted(set(heard)) and set(heard) >= set(np.flatnonzero(scores >= 0.5))


@pytest.mark.parametrize(
    "how",
    [
        {"chunks": b"JUNK\x03\0\0\0abc\0FLLR\x02\0\0\0\0\0LIST\x04\0\0\0INFO"},
        {"bits": 8},
        {"bits": 24, "extensible": True},
        {"bits": 32},
        {"bits": 32, "floats": True},
        {"size": 0},
        {"size": 0xFFFFFFFF},
        {"rate": 48000, "channels": 2},
    ],
    ids=str,
)
def test_a_wav_reads_the_same_however_it_was_saved(tmp_path, how):
    samples = (np.sin(np.arange(20000) / 50) * 20000).astype("<i2")
    (tmp_path / "a.wav").write_bytes(wav(samples, **how))
    read = np.frombuffer(b"".join(client.read(str(tmp_path / "a.wav"))), "<i2")
    np.testing.assert_allclose(read, samples, atol=256 if how.get("bits") == 8 or "rate" in how else 0)


def test_the_client_prints_phrases_and_names_a_file_that_it_cannot_read(address, tmp_path):
    (tmp_path / "good.wav").write_bytes(wav(recording("abab", "ba")))
    printed = examples.output_of("speech_grpc/client.py", tmp_path / "good.wav", "--address", address)
    assert [line.split()[2] for line in printed.splitlines()] == ["abab", "ba"]
    (tmp_path / "bad.wav").write_bytes(b"not audio")
    result = examples.run("speech_grpc/client.py", tmp_path / "bad.wav", "--address", address)
    assert result.returncode == 1 and result.stderr.startswith(f"cannot read {tmp_path / 'bad.wav'}")


def test_the_client_is_silent_at_ctrl_c(tmp_path):
    (tmp_path / "a.wav").write_bytes(wav(recording("ab")))
    with socket.create_server(("127.0.0.1", 0)) as mute:
        at = f"127.0.0.1:{mute.getsockname()[1]}"
        with examples.start("speech_grpc/client.py", tmp_path / "a.wav", "--address", at) as process, mute.accept()[0]:
            process.send_signal(signal.SIGINT)
            assert process.communicate() == ("", "")


@pytest.mark.parametrize("vocabulary", ["missing.json", "vocab.json"])
def test_a_server_that_cannot_start_says_why(address, tmp_path, vocabulary):
    (tmp_path / "vocab.json").write_text("{}")
    models = files.onnx_file(LOUDNESS), files.onnx_file(LEVELS), tmp_path / vocabulary
    result = examples.run("speech_grpc/server.py", *models, "--address", address)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert (address if vocabulary == "vocab.json" else vocabulary) in result.stderr


@pytest.mark.timeout(600)
def test_real_recordings_give_the_same_words_from_16_clients_as_from_one(tmp_path):
    lines = [line.split() for line in sample("audio/transcripts.txt").read_text().splitlines()]
    assert examples.run("speech_grpc/export.py", tmp_path).returncode == 0
    recordings = [list(client.read(str(sample(f"audio/{name}.flac")))) for name, *_ in lines]
    with server(tmp_path, tmp_path / "silero.onnx", tmp_path / "wav2vec2.onnx", tmp_path / "vocab.json") as at:
        alone = [transcribe(at, pieces) for pieces in recordings]
        assert at_once(16, lambda caller: transcribe(at, recordings[caller % 3])) == (alone * 6)[:16]
    for phrases, (_, *words) in zip(alone, lines, strict=True):
        assert difflib.SequenceMatcher(None, " ".join(phrases).split(), words).ratio() > 0.85, phrases
