"""The histology network: three stages of a ResNet18, a context block and a small decoder."""

from torch import Tensor, nn
from torch.nn import functional

from .blocks import Convolution, ResidualBlock, merge_levels
from .histology_io import OUTPUTS


class HistologyNet(nn.Module):
    """Maps ``(n, height, width, 3)`` uint8 to the channels of `OUTPUTS`, at 1/8 of the size."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = Convolution(3, 64, 7, 2)
        self.detail = ResidualBlock(64)
        self.down1 = ResidualBlock(64, 128, stride=2)
        self.fine = ResidualBlock(128)
        self.down2 = ResidualBlock(128, 256, stride=2)
        self.coarse = ResidualBlock(256)
        self.context = ResidualBlock(256)
        self.up = Convolution(256, 128, 1, relu=False)
        self.decoder = ResidualBlock(128)
        self.head = Convolution(128, sum(OUTPUTS.values()), 1, relu=False)

    def forward(self, inputs: Tensor) -> tuple[Tensor]:
        features = self.stem(inputs.permute(0, 3, 1, 2).float() / 127.5 - 1)
        fine = self.fine(self.down1(self.detail(functional.max_pool2d(features, 3, 2, 1))))
        coarse = self.context(self.coarse(self.down2(fine)))
        return (self.head(self.decoder(merge_levels(self.up(coarse), fine))),)
