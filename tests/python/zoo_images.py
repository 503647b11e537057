"""Write a classifier, a detector and a denoiser of images, each for inputs of many sizes.

They are laid out as those of zoo.py are. unet needs the package diffusers.
"""

import warnings
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import nn

from zoo import Arrays, Recipe, main
from zoo_extra import resnet50


def trace(
    model: nn.Module, arguments: tuple[Any, ...], path: Path, axes: dict[str, dict[int, str]]
) -> None:
    """`axes` has every input's name, in order."""
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model.eval(),
            arguments,
            path,
            input_names=list(axes),
            dynamic_axes=axes,
            dynamo=False,
            opset_version=17,
        )


def ssdlite(path: Path) -> Arrays:
    """Seeded weights, with the resizing before them and the choice of boxes after them."""
    model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(
        weights_backbone=None, num_classes=21, detections_per_img=100
    ).eval()
    image = torch.rand(3, 240, 320)
    # Without real statistics the activations fade from layer to layer, and all the scores tie.
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.train()
    with torch.no_grad():
        model([image, torch.rand_like(image)])
    trace(model, ([image],), path, {"image": {1: "height", 2: "width"}})
    return {"image": image.numpy()}


def unet(path: Path) -> Arrays:
    """Seeded weights. The size of `step` is 1 and is broadcast, which the file does not tell."""
    import diffusers

    model = diffusers.UNet2DConditionModel(
        sample_size=32,
        block_out_channels=(64, 128),
        layers_per_block=1,
        cross_attention_dim=64,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
    )
    inputs = {
        "sample": torch.randn(2, 4, 32, 32),
        "step": torch.tensor([500.0]),
        "text": torch.randn(2, 77, 64),
    }
    axes = {
        "sample": {0: "batch", 2: "height", 3: "width"},
        "step": {0: "steps"},
        "text": {0: "batch"},
    }
    trace(model, tuple(inputs.values()), path, axes)
    return {name: value.numpy() for name, value in inputs.items()}


RECIPES: dict[str, Recipe] = {"resnet50": resnet50, "ssdlite": ssdlite, "unet": unet}

if __name__ == "__main__":
    main(RECIPES, __doc__)
