"""Networks of well-known sizes, with seeded random weights, in half precision behind float32 inputs and outputs."""

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval


class ResNet50(nn.Module):
    """With batch norms folded in. `fused` uses cuDNN's fused calls, which is the fastest that PyTorch runs it."""

    def __init__(self, fused: bool = False) -> None:
        super().__init__()
        torch.manual_seed(0)
        net = torchvision.models.resnet50().eval()
        self.fused = fused
        self.stem = fuse_conv_bn_eval(net.conv1, net.bn1)
        self.blocks = nn.ModuleList()
        for block in (*net.layer1, *net.layer2, *net.layer3, *net.layer4):
            nn.init.constant_(block.bn3.weight, 0.25)  # Keeps activations within half precision.
            pairs = [(block.conv1, block.bn1), (block.conv2, block.bn2), (block.conv3, block.bn3)]
            pairs += [block.downsample] if block.downsample else []
            self.blocks.append(nn.ModuleList(fuse_conv_bn_eval(*pair) for pair in pairs))
        self.head = net.fc
        self.half().eval().to(memory_format=torch.channels_last if fused else torch.contiguous_format)

    def step(self, conv: nn.Conv2d, x: Tensor, skip: Tensor | None = None) -> Tensor:
        if not self.fused:
            return functional.relu(conv(x) if skip is None else conv(x) + skip)
        geometry = (conv.stride, conv.padding, conv.dilation, conv.groups)
        if skip is None:
            return torch.cudnn_convolution_relu(x, conv.weight, conv.bias, *geometry)
        return torch.cudnn_convolution_add_relu(x, conv.weight, skip, 1, conv.bias, *geometry)

    def forward(self, image: Tensor) -> Tensor:
        x = image.to(torch.half, memory_format=torch.channels_last) if self.fused else image.half()
        if image.dtype == torch.uint8:
            x = x / 255
        x = functional.max_pool2d(self.step(self.stem, x), 3, 2, 1)
        for first, second, third, *down in self.blocks:
            x = self.step(third, self.step(second, self.step(first, x)), down[0](x) if down else x)
        return self.head(x.mean((2, 3))).float()


class Layer(nn.Module):
    """One of BERT-base's twelve."""

    def __init__(self) -> None:
        super().__init__()
        self.qkv, self.mix = nn.Linear(768, 3 * 768), nn.Linear(768, 768)
        self.up, self.down = nn.Linear(768, 3072), nn.Linear(3072, 768)
        self.norms = nn.ModuleList([nn.LayerNorm(768), nn.LayerNorm(768)])

    def forward(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        q, k, v = (part.reshape(x.shape[0], -1, 12, 64).transpose(1, 2) for part in self.qkv(x).split(768, -1))
        attended = functional.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).flatten(2)
        x = self.norms[0](x + self.mix(attended))
        return self.norms[1](x + self.down(functional.gelu(self.up(x))))


class TextEncoder(nn.Module):
    """BERT-base's size. Gives the first token's embedding."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.words, self.places = nn.Embedding(30522, 768), nn.Embedding(256, 768)
        self.layers = nn.ModuleList(Layer() for _ in range(12))
        self.half().eval()

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        x = self.words(tokens) + self.places.weight[: tokens.shape[1]]
        bias = (mask[:, None, None].half() - 1) * 1e4
        for layer in self.layers:
            x = layer(x, bias)
        return x[:, 0].float()


class SpeechEncoder(nn.Module):
    """wav2vec2-base's size. Gives 32 letters' scores for each 20 ms."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        steps = [(1, 10, 5), *[(512, 3, 2)] * 4, *[(512, 2, 2)] * 2]
        self.convs = nn.ModuleList(nn.Conv1d(channels, 512, width, stride) for channels, width, stride in steps)
        self.widen, self.letters = nn.Linear(512, 768), nn.Linear(768, 32)
        self.layers = nn.ModuleList(Layer() for _ in range(12))
        self.half().eval()

    def forward(self, audio: Tensor) -> Tensor:
        x = audio[:, None].half()
        for conv in self.convs:
            x = functional.gelu(conv(x))
        x = self.widen(x.transpose(1, 2))
        for layer in self.layers:
            x = layer(x)
        return self.letters(x).float()


class VoiceDetector(nn.Module):
    """Silero's size and signature, in float32: 576 samples and a state give a score and the next state."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.spectrum = nn.Conv1d(1, 258, 256, 128, 64)
        steps = [(129, 128, 1), (128, 64, 2), (64, 64, 2), (64, 128, 1)]
        self.convs = nn.ModuleList(nn.Conv1d(inputs, outputs, 3, stride, 1) for inputs, outputs, stride in steps)
        self.gates, self.score = nn.Linear(256, 512), nn.Linear(128, 1)
        self.eval()

    def forward(self, audio: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        real, imaginary = self.spectrum(audio[:, None]).split(129, 1)
        x = (real * real + imaginary * imaginary).sqrt()
        for conv in self.convs:
            x = conv(x).relu()
        keep, forget, new, show = self.gates(torch.cat([x[:, :, 0], state[0]], 1)).split(128, 1)
        cell = forget.sigmoid() * state[1] + keep.sigmoid() * new.tanh()
        hidden = show.sigmoid() * cell.tanh()
        return self.score(hidden).sigmoid(), torch.stack([hidden, cell])


class VisionTransformer(nn.Module):
    """ViT-B/16's size."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.patches, self.places = nn.Conv2d(3, 768, 16, 16), nn.Parameter(torch.randn(196, 768))
        self.layers = nn.Sequential(*(Layer() for _ in range(12)))
        self.head = nn.Linear(768, 1000)
        self.half().eval()

    def forward(self, image: Tensor) -> Tensor:
        x = self.patches(image.half() * 8 - 4).flatten(2).transpose(1, 2) + self.places
        return self.head(self.layers(x)[:, 0]).float()


class Segmenter(nn.Module):
    """A small U-Net. Gives three classes' scores for each pixel, and so as many bytes as it takes."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        steps = [(3, 16), (16, 32), (32, 64), (64, 128)]
        self.downs = nn.ModuleList(nn.Conv2d(narrow, wide, 3, 2, 1) for narrow, wide in steps)
        self.ups = nn.ModuleList(nn.Conv2d(wide, narrow, 3, 1, 1) for narrow, wide in reversed(steps))
        self.half().eval()

    def forward(self, image: Tensor) -> Tensor:
        x, skips = image.half(), []
        for down in self.downs:
            skips.append(x)
            x = down(x).relu()
        for up in self.ups:
            x = functional.interpolate(up(x.relu()), scale_factor=2.0) + skips.pop()
        return x.float()


class Ranker(nn.Module):
    """A recommender's last stage, in float32: 15 ids and 15 vectors give a score."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.tables = nn.ModuleList(nn.Embedding(1000, 16) for _ in range(15))
        self.layers = nn.Sequential(nn.Linear(480, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 1))
        self.eval()

    def forward(self, *features: Tensor) -> Tensor:
        looked_up = [table(ids[:, 0]) for table, ids in zip(self.tables, features[:15], strict=True)]
        return self.layers(torch.cat([*looked_up, *features[15:]], 1))


class ClipClassifier(nn.Module):
    """Pools a clip and then convolves it in 3-D: far less work than bringing the clip to the card."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.convs = nn.Sequential(nn.Conv3d(3, 32, 3, 2, 1), nn.ReLU(), nn.Conv3d(32, 64, 3, 2, 1), nn.ReLU())
        self.head = nn.Linear(64, 400)
        self.half().eval()

    def forward(self, clip: Tensor) -> Tensor:
        x = self.convs(functional.avg_pool3d(clip, (2, 4, 4)).half())
        return self.head(x.amax((2, 3, 4))).float()
