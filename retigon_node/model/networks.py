"""The two networks. Training, CUDA and the exported CPU graphs all use these definitions."""

from pathlib import Path

import timm
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from retigon_node.model.bundle import ClassifierSpec, SegmenterSpec
from retigon_node.model.eye_network import EyeNetwork


class Segmenter(nn.Module):
    """Stage 1 of the first generation. Returns logits: of disc and cup, and of the view being a fundus."""

    def __init__(self, spec: SegmenterSpec) -> None:
        import segmentation_models_pytorch as smp  # Slow, and no other network needs it.

        super().__init__()
        self.unet = smp.Unet(
            spec.encoder,
            encoder_weights=None,
            decoder_channels=spec.decoder_channels,
            classes=2,
            aux_params={"classes": 1, "dropout": 0.1},
        )

    def forward(self, views: Tensor) -> dict[str, Tensor]:
        masks, fundus = self.unet(views)
        return {"masks": masks, "fundus": fundus[:, 0]}


class Classifier(nn.Module):
    """Stage 2. Returns each patch's evidence, whose mean is the glaucoma logit, and the pooled features."""

    def __init__(self, spec: ClassifierSpec, *, pretrained: bool = False, drop_path: float = 0.0) -> None:
        super().__init__()
        vit = timm.create_model(
            spec.backbone, pretrained=pretrained, img_size=spec.size, num_classes=0, drop_path_rate=drop_path
        )
        assert isinstance(vit, timm.models.VisionTransformer), "the backbone must be a Vision Transformer"
        self.vit = vit
        self.head = nn.Linear(vit.embed_dim, 1)
        nn.init.zeros_(self.head.weight)

    def forward(self, views: Tensor) -> dict[str, Tensor]:
        patches = self.vit.forward_features(views)[:, self.vit.num_prefix_tokens :]
        return {"evidence": self.head(patches)[..., 0], "features": patches.mean(dim=1)}


def save_weights(weights: dict[str, Tensor], path: Path) -> None:
    """Store as float16. The file appears only when it is whole."""
    halved = {name: value.half() if value.is_floating_point() else value for name, value in weights.items()}
    partial = path.with_suffix(".partial")
    save_file({name: value.cpu().contiguous() for name, value in halved.items()}, partial)
    partial.chmod(0o644)
    partial.replace(path)


def load_network(folder: Path, spec: SegmenterSpec | ClassifierSpec) -> nn.Module:
    """A trained network, in float32, ready for inference."""
    network: nn.Module
    if isinstance(spec, ClassifierSpec):
        network = Classifier(spec)
    else:
        network = Segmenter(spec) if spec.generation == 1 else EyeNetwork(spec)
    network.load_state_dict(load_file(folder / spec.file))
    return network.eval().requires_grad_(False)
