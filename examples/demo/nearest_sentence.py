"""Embeds sentences from many threads through one model, and finds the nearest to each question.

Give your own questions as arguments. It needs no GPU, and downloads a 90 MB model on its first run.
"""

import concurrent.futures
import pathlib
import sys
import time

import huggingface_hub
import numpy as np
import tokenizers

import treadle

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
THREADS = 32
QUESTIONS = [
    "Why does bread rise?",
    "Which creature is the fastest runner?",
    "Why has my multithreaded program frozen?",
    "How did people learn to read ancient Egyptian writing?",
]


class Embedder:
    """Safe from any thread, with no lock of its own."""

    def __init__(self) -> None:
        tokenizer = tokenizers.Tokenizer.from_file(huggingface_hub.hf_hub_download(REPOSITORY, "tokenizer.json"))
        tokenizer.padding = None
        self._tokenizer = tokenizer.compile()
        # The mask makes padding harmless, so sentences of different lengths may share a batch.
        self.model = treadle.load(
            huggingface_hub.hf_hub_download(REPOSITORY, "onnx/model.onnx"),
            device="cpu",
            pad={"input_ids": 0, "attention_mask": 0, "token_type_ids": 0},
        )

    def __call__(self, sentence: str) -> np.ndarray:
        ids = np.array([self._tokenizer.encode(sentence).ids], np.int64)
        request = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = self.model(request)["last_hidden_state"][0].mean(axis=0)
        return mean / np.linalg.norm(mean)


def embed_all(embed: Embedder, sentences: list[str], threads: int) -> tuple[np.ndarray, float]:
    """The sentences' vectors, and how many were made a second."""
    started = time.perf_counter()
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        vectors = np.array(list(pool.map(embed, sentences)))
    return vectors, len(sentences) / (time.perf_counter() - started)


def main() -> None:
    sentences = pathlib.Path(__file__).with_name("sentences.txt").read_text().splitlines()
    embed = Embedder()
    print(embed.model, end="\n\n")

    vectors, _ = embed_all(embed, sentences, THREADS)
    for question in sys.argv[1:] or QUESTIONS:
        similarities = vectors @ embed(question)
        print(f"{question}\n  {sentences[similarities.argmax()]}  ({similarities.max():.2f})")

    alone, rate_alone = embed_all(embed, sentences * 15, 1)
    together, rate_together = embed_all(embed, sentences * 15, THREADS)
    print(f"\n 1 thread:  {rate_alone:5.0f} sentences/s")
    print(f"{THREADS} threads: {rate_together:5.0f} sentences/s, {rate_together / rate_alone:.1f} times as many")
    print(f"The largest difference between their answers is {np.abs(together - alone).max():.0e}.")


if __name__ == "__main__":
    main()
