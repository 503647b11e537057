"""Write models as Optimum exports them. It needs version 4 of transformers.

They are laid out as those of zoo.py are.
"""

import shutil
import tempfile
import warnings
from functools import partial, wraps
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from decoder_cases import SMOLLM2, prompt_and_step, save_step, with_empty_cache
from zoo import Arrays, Recipe, main


def export(repo: str, task: str, file: str, path: Path) -> None:
    """Keep one of the files that Optimum writes for a task."""
    from optimum.exporters.onnx import main_export

    # Optimum is written for the exporter that traces, which is no longer PyTorch's default.
    tracing = wraps(torch.onnx.export)(partial(torch.onnx.export, dynamo=False))
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("torch.onnx.export", tracing),
        warnings.catch_warnings(action="ignore"),
    ):
        main_export(repo, folder, task=task, do_validation=False)
        shutil.move(Path(folder) / file, path)


def noise(*shape: int) -> np.typing.NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def smollm2(path: Path) -> Arrays:
    """The embedding is also the last product's weight, through a Transpose."""
    export(SMOLLM2, "text-generation-with-past", "model.onnx", path)
    return prompt_and_step(path)


def whisper_decoder(path: Path) -> Arrays:
    """An If between two decoders that share their weights: one with a cache, and one without."""
    task = "automatic-speech-recognition-with-past"
    export("openai/whisper-tiny", task, "decoder_model_merged.onnx", path)
    start = {
        "input_ids": np.array([[50258, 50259, 50359]]),
        "encoder_hidden_states": noise(1, 1500, 384),
        "use_cache_branch": np.array([False]),
    }
    first = with_empty_cache(path, start)
    save_step(path, first, {"input_ids": np.array([[50363]]), "use_cache_branch": np.array([True])})
    return first


def detr(path: Path) -> Arrays:
    export("facebook/detr-resnet-50", "object-detection", "model.onnx", path)
    return {"pixel_values": noise(1, 3, 257, 301)}


RECIPES: dict[str, Recipe] = {"smollm2": smollm2, "whisper_decoder": whisper_decoder, "detr": detr}

if __name__ == "__main__":
    main(RECIPES, __doc__)
