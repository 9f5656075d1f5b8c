"""Writes an untrained model with SlowFast's inputs and output, as ONNX. Its actions mean nothing."""

import argparse
import warnings

import torch
from torch import Tensor, nn


def pathway(channels: int, frames: int) -> nn.Module:
    layers: list[nn.Module] = [nn.Conv3d(3, channels, (frames, 7, 7), (1, 4, 4), (frames // 2, 3, 3)), nn.ReLU()]
    for width in (channels, 2 * channels):
        layers += [nn.Conv3d(width, 2 * width, 3, (1, 2, 2), 1), nn.ReLU()]
    return nn.Sequential(*layers)


class SlowFast(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.slow, self.fast, self.head = pathway(64, 1), pathway(8, 5), nn.Linear(4 * (64 + 8), 15)

    def forward(self, slow: Tensor, fast: Tensor, boxes: Tensor) -> Tensor:
        features = torch.cat([self.slow(slow).mean(2), self.fast(fast).mean(2)], 1)[0]
        # The mean over the cells in each box stands in for RoIAlign.
        y, x = (torch.arange(cells) * 16.0 + 8 for cells in features.shape[1:])
        rows, columns = ((boxes[:, i, None] < at) & (at < boxes[:, i + 2, None]) for i, at in ((2, y), (1, x)))
        inside = (rows[:, :, None].float() * columns[:, None].float()).flatten(1)
        return self.head(inside @ features.flatten(1).T / (inside.sum(1, keepdim=True) + 1)).sigmoid()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path")
parser.add_argument("--size", nargs=2, type=int, default=[455, 256], metavar=("WIDTH", "HEIGHT"))
options = parser.parse_args()
torch.manual_seed(0)
example = (*(torch.zeros(1, 3, frames, *options.size[::-1]) for frames in (8, 32)), torch.zeros(32, 5))
with warnings.catch_warnings(), torch.no_grad():
    warnings.simplefilter("ignore")
    names = {"input_names": ["slow", "fast", "boxes"], "output_names": ["actions"]}
    torch.onnx.export(SlowFast().eval(), example, options.path, **names, opset_version=17, dynamo=False)
