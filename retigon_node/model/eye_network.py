"""Stage 1 of the second generation: a slim UNet, with a head that speaks of the whole view."""

import timm
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from retigon_node.model.bundle import SegmenterSpec
from retigon_node.model.outputs import TURNS, Sign

PLANES = 3
POOLED, PLACED, HIDDEN = 384, 32, 192


def _block(inputs: int, outputs: int, kernel: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class EyeNetwork(nn.Module):
    """The masks have half the view's resolution: their logits are smooth, so outlines lose nothing."""

    def __init__(self, spec: SegmenterSpec, *, pretrained: bool = False) -> None:
        super().__init__()
        self.encoder = timm.create_model(
            spec.encoder, pretrained=pretrained, features_only=True, out_indices=(1, 2, 3, 4)
        )
        *skips, deepest = self.encoder.feature_info.channels()  # type: ignore[operator, union-attr]
        widths = spec.decoder_channels
        self.bridge = _block(deepest, widths[0], 1)
        self.decoder = nn.ModuleList(
            _block(below + skip, width, 3)
            for below, skip, width in zip(widths[:-1], reversed(skips), widths[1:], strict=True)
        )
        masks = nn.Conv2d(widths[-1], 4 * PLANES, 3, padding=1)
        assert masks.bias is not None
        nn.init.constant_(masks.bias, -2)  # Most pixels are background.
        self.masks = nn.Sequential(masks, nn.PixelShuffle(2))
        # Pooling says what is there; which way the eye lies also needs where it is.
        self.pooled, self.placed = _block(deepest, POOLED, 1), _block(deepest, PLACED, 1)
        self.summary = nn.Sequential(
            nn.Dropout(0.2),
            nn.Linear(2 * POOLED + PLACED * (spec.size // 32) ** 2, HIDDEN),
            nn.ReLU(inplace=True),
        )
        self.pose, self.signs = nn.Linear(HIDDEN, 2 * TURNS), nn.Linear(HIDDEN, len(Sign))

    def forward(self, views: Tensor) -> dict[str, Tensor]:
        *skips, deepest = self.encoder(views)
        rising = self.bridge(deepest)
        for block, skip in zip(self.decoder, reversed(skips), strict=True):
            rising = block(torch.cat([interpolate(rising, scale_factor=2), skip], dim=1))
        pooled = self.pooled(deepest)
        parts = [pooled.mean((2, 3)), pooled.amax((2, 3)), self.placed(deepest).flatten(1)]
        summary = self.summary(torch.cat(parts, dim=1))
        signs = self.signs(summary)
        return {
            "masks": self.masks(rising),
            "pose": self.pose(summary).reshape(-1, 2, TURNS),
            **{sign.value: signs[:, index] for index, sign in enumerate(Sign)},
        }
