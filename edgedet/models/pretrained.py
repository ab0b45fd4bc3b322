"""A large detector on an ImageNet backbone from timm, for small ones to learn from."""

from __future__ import annotations

import logging
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgedet.errors import EdgedetError, needs_extra
from edgedet.models.layers.conv import ConvNorm
from edgedet.models.layers.top_down import top_down
from edgedet.models.network import DetectionNetwork

log = logging.getLogger(__name__)

_STRIDES = (4, 8, 16, 32)
_DROPPED_BLOCKS = 0.2


class Backbone(nn.Module):
    """Features at stride 4 and each coarser one up to `coarsest`."""

    def __init__(self, name: str, coarsest: int) -> None:
        super().__init__()
        with needs_extra("train", "A pretrained backbone"):
            import timm
        # A weights file gives the name, and timm would follow a path or an address.
        if name not in timm.list_pretrained():
            raise EdgedetError(f"There is no timm backbone '{name}'. Try resnet50.a1_in1k.")
        self._name = name
        with torch.device("meta"):
            outline: Any = timm.create_model(name, features_only=True)
        strides = outline.feature_info.reduction()
        self._levels = [strides.index(stride) for stride in _STRIDES if stride <= coarsest]
        self.stages = self._create(pretrained=False)
        self.widths = self.stages.feature_info.channels()
        mean, spread = (torch.tensor(self.stages.pretrained_cfg[key]) for key in ("mean", "std"))
        # Standardising is a conv, since export folds the pixels' scale into the first one.
        self.register_buffer("kernel", torch.diag(1 / spread)[..., None, None], persistent=False)
        self.register_buffer("shift", -mean / spread, persistent=False)

    def download(self) -> None:
        log.info("Fetching %s (%s).", self._name, self.stages.pretrained_cfg.get("license"))
        try:
            self.stages.load_state_dict(self._create(pretrained=True).state_dict())
        except OSError as error:
            raise EdgedetError(
                f"Cannot fetch {self._name} from Hugging Face: {error} "
                "Connect to the internet, or copy another machine's Hugging Face cache."
            ) from error

    def forward(self, images: Tensor) -> list[Tensor]:
        kernel, shift = map(self.get_buffer, ("kernel", "shift"))
        return self.stages(functional.conv2d(images, kernel, shift))

    def _create(self, *, pretrained: bool) -> Any:
        import timm

        return timm.create_model(
            self._name,
            pretrained,
            features_only=True,
            out_indices=self._levels,
            drop_path_rate=_DROPPED_BLOCKS,
        )


class Network(DetectionNetwork):
    """Predicts at the finest `levels` of strides 8, 16 and 32, as the edgedet family does."""

    def __init__(self, classes: int, *, backbone: str, head_width: int, levels: int) -> None:
        strides = _STRIDES[1 : 1 + levels]
        super().__init__(
            classes, strides=strides, class_width=head_width, box_width=head_width, box_bins=1
        )
        self.backbone = Backbone(backbone, max(16, *strides))
        finest, *widths = self.backbone.widths
        self.detail = ConvNorm(finest, head_width, 2, 2, activation=nn.Identity)
        self.laterals = nn.ModuleList(
            ConvNorm(width, head_width, activation=nn.Identity) for width in widths
        )
        self.blends = nn.ModuleList(
            nn.Sequential(*(ConvNorm(head_width, head_width, 3) for _ in range(2))) for _ in widths
        )

    def pyramid(self, images: Tensor) -> list[Tensor]:
        finest, *features = self.backbone(images)
        laterals = [lateral(x) for lateral, x in zip(self.laterals, features)]
        laterals[0] = laterals[0] + self.detail(finest)
        return top_down(laterals, self.blends)[: len(self.strides)]


def backbones(network: nn.Module) -> list[Backbone]:
    return [layer for layer in network.modules() if isinstance(layer, Backbone)]
