"""Silero cuts a recording into phrases, and wav2vec2 spells each one."""

import itertools
import json
import os
import pathlib
from collections.abc import Iterable, Iterator

import numpy as np

import treadle

RATE = 16000
FRAME, OVERLAP = 512, 64  # Silero scores a frame, and also sees the end of the one before.
LEAD, PAUSE = 6, 10  # The frames kept before speech, and the quiet ones that end a phrase.
# Silence fills each phrase out to one of a few lengths, so that each has a CUDA graph. The `pad` option would be
# refused: wav2vec2 normalises over time, so silence moves its scores a little.
LENGTHS = [seconds * RATE for seconds in (3, 6, 10, 15)]


class Transcriber:
    """Safe from any thread: all that belongs to one recording is local to its call."""

    def __init__(self, silero: pathlib.Path, encoder: pathlib.Path, vocabulary: pathlib.Path) -> None:
        self.letters = {number: letter for letter, number in json.loads(vocabulary.read_text("utf-8")).items()}
        self.load(silero, encoder)

    def load(self, silero: pathlib.Path, encoder: pathlib.Path) -> None:
        # Silero's rows are one recording's frames, in order, and it is too small to gain from several cores a run.
        self.silero = treadle.load(silero, device="cpu", batch=False, lanes=os.cpu_count())
        self.encoder = treadle.load(encoder, shapes={"audio": ((1, LENGTHS[0]), (1, LENGTHS[-1]))})
        self.encoder.warm_up(*((1, length) for length in LENGTHS))

    def __call__(self, pieces: Iterable[bytes]) -> Iterator[tuple[float, float, str]]:
        """The start, end and text of each phrase, from pieces of 16-bit samples."""
        for first, audio in phrases(self.score(windows(pieces))):
            if text := self.spell(audio):
                yield first / RATE, (first + len(audio)) / RATE, text

    def score(self, groups: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, float]]:
        """Each frame, and the chance that it is speech."""
        with self.silero.sequence({"h": "hn", "c": "cn"}) as step:
            for group in groups:
                yield from zip(group[:, OVERLAP:], step(group)[0].tolist(), strict=True)

    def spell(self, audio: np.ndarray) -> str:
        filled = np.zeros((1, next(length for length in LENGTHS if length >= len(audio))), np.float32)
        filled[0, : len(audio)] = (audio - audio.mean()) / (audio.std() + 1e-5)
        best = self.encoder(filled)[0][0].argmax(axis=1)
        letters = (self.letters[number] for number, _ in itertools.groupby(best.tolist()))
        return " ".join("".join(letter for letter in letters if len(letter) == 1).replace("|", " ").lower().split())


def windows(pieces: Iterable[bytes]) -> Iterator[np.ndarray]:
    """Silero's inputs: a row for each frame that has arrived."""
    held = bytes(2 * OVERLAP)
    for piece in pieces:
        held += piece
        if count := (len(held) // 2 - OVERLAP) // FRAME:
            samples = np.frombuffer(held, "<i2", OVERLAP + count * FRAME).astype(np.float32) / 32768
            yield np.lib.stride_tricks.sliding_window_view(samples, OVERLAP + FRAME)[::FRAME]
            held = held[2 * count * FRAME :]


def phrases(scored: Iterable[tuple[np.ndarray, float]]) -> Iterator[tuple[int, np.ndarray]]:
    """The position of each phrase's first sample, and its samples."""
    frames: list[np.ndarray] = []
    scores: list[float] = []
    first, speaking, most = 0, False, LENGTHS[-1] // FRAME
    for frame, score in scored:
        frames.append(frame)
        scores.append(score)
        speaking = speaking or score >= 0.5
        if not speaking:
            done = max(0, len(frames) - LEAD)
        elif max(scores[-PAUSE:]) < 0.35:
            done, speaking = len(frames), False
            yield first * FRAME, np.concatenate(frames)
        elif len(frames) == most:
            done = most // 2 + int(np.argmin(scores[most // 2 :]))  # No pause came, so cut where it is least certain.
            yield first * FRAME, np.concatenate(frames[:done])
        else:
            continue
        first += done
        del frames[:done], scores[:done]
    if speaking:
        yield first * FRAME, np.concatenate(frames)
