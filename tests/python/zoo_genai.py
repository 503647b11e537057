"""Write language models as the model builder of onnxruntime-genai leaves them.

They are laid out as those of zoo.py are, with their weights in NAME.onnx.data.
"""

import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
import transformers

from decoder_cases import HEAD_WIDTH, SMOLLM2, prompt_and_step
from zoo import Arrays, Recipe, main

# PyTorch comes first, so that its C++ runtime is the one that the builder's library finds.
BUILDER = """
import runpy, torch
runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")
"""

# By the end of a model's name, the builder's precision and the provider that it builds for.
MAKES = {"int4": ("int4", "cpu"), "f16": ("fp16", "cuda"), "q4f16": ("int4", "cuda")}


def build(source: list[str], make: str, path: Path) -> Arrays:
    precision, provider = MAKES[make]
    with tempfile.TemporaryDirectory() as scratch:
        built = Path(scratch) / "built"
        command = [sys.executable, "-B", "-c", BUILDER, *source]
        command += ["--output", str(built), "--cache_dir", str(Path(scratch) / "cache")]
        command += ["--precision", precision, "--execution_provider", provider]
        command += ["--extra_options", "hf_token=false", f"filename={path.name}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        for file in built.glob(f"{path.name}*"):
            shutil.move(file, path.with_name(file.name))
    return prompt_and_step(path)


def two_layers(make: str, path: Path) -> Arrays:
    """SmolLM2's design with seeded weights, small enough for the emulator."""
    config = transformers.AutoConfig.from_pretrained(SMOLLM2)
    config.update(
        {
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "hidden_size": 4 * HEAD_WIDTH,
            "intermediate_size": 384,
            "vocab_size": 2048,
            "max_position_embeddings": 256,
            # Large enough that a head attends to some positions far more than to others.
            "initializer_range": 0.08,
        }
    )
    model = transformers.LlamaForCausalLM(config)
    for name, weight in model.named_parameters():
        # A scale of all ones would hide a normalisation that ignores it.
        if "norm" in name:
            torch.nn.init.uniform_(weight, 0.5, 1.5)
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        transformers.AutoTokenizer.from_pretrained(SMOLLM2).save_pretrained(folder)
        return build(["--input", folder], make, path)


RECIPES: dict[str, Recipe] = {
    **{f"smollm2_{make}": partial(build, ["--model_name", SMOLLM2], make) for make in MAKES},
    **{f"two_layers_{make}": partial(two_layers, make) for make in MAKES},
}

if __name__ == "__main__":
    main(RECIPES, __doc__)
