"""Puts silero.onnx, and facebook/wav2vec2-base-960h as wav2vec2.onnx and vocab.json, into a folder."""

import argparse
import importlib.metadata
import pathlib
import shutil
import warnings

import huggingface_hub
import torch
import transformers

REPOSITORY = "facebook/wav2vec2-base-960h"
SILERO = "silero_vad/data/silero_vad_16k_sequence.onnx"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=pathlib.Path)
folder = parser.parse_args().folder
folder.mkdir(parents=True, exist_ok=True)
shutil.copyfile(importlib.metadata.distribution("silero-vad").locate_file(SILERO), folder / "silero.onnx")
shutil.copyfile(huggingface_hub.hf_hub_download(REPOSITORY, "vocab.json"), folder / "vocab.json")
with warnings.catch_warnings(), torch.no_grad():
    warnings.simplefilter("ignore")
    torch.onnx.export(
        transformers.Wav2Vec2ForCTC.from_pretrained(REPOSITORY, attn_implementation="eager").eval(),
        (torch.zeros(1, 16000),),
        folder / "wav2vec2.onnx",
        input_names=["audio"],
        output_names=["letters"],
        dynamic_axes={"audio": {1: "samples"}, "letters": {1: "steps"}},
        opset_version=17,
        dynamo=False,
    )
