"""Check three `streamloom serve` processes with NVIDIA's own client, in JSON and in binary."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tritonclient import http, utils

from compare import require_close

Arrays = Mapping[str, NDArray[Any]]


def infer(
    client: Any, model: str, arrays: Arrays, binary: bool, compression: str | None = None
) -> Arrays:
    inputs = [
        http.InferInput(
            name, list(array.shape), utils.np_to_triton_dtype(array.dtype)
        ).set_data_from_numpy(array, binary_data=binary)
        for name, array in arrays.items()
    ]
    names = [output["name"] for output in client.get_model_metadata(model)["outputs"]]
    # Given no outputs, the client asks for all of them in binary.
    outputs = None if binary else [http.InferRequestedOutput(name, False) for name in names]
    result = client.infer(
        model,
        inputs,
        outputs=outputs,
        request_id="7",
        request_compression_algorithm=compression,
        response_compression_algorithm=compression,
    )
    assert result.get_response()["id"] == "7"
    assert all(("data" in result.get_output(name)) != binary for name in names)
    return {name: result.as_numpy(name) for name in names}


def check_minilm(client: Any, models: Path) -> None:
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("minilm", "1") and not client.is_model_ready("other")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    metadata = client.get_model_metadata("minilm")
    assert metadata["inputs"] == [
        {"name": name, "datatype": "INT64", "shape": [-1, -1]}
        for name in ["input_ids", "attention_mask", "token_type_ids"]
    ], metadata
    assert metadata["outputs"] == [
        {"name": "last_hidden_state", "datatype": "FP32", "shape": [-1, -1, 384]}
    ], metadata

    for case in ["minilm.1x16", "minilm.3x17"]:
        inputs = dict(np.load(models / f"{case}.inputs.npz"))
        in_json, in_binary = (infer(client, "minilm", inputs, binary) for binary in [False, True])
        require_close(in_binary, np.load(models / f"{case}.expected.npz"))
        np.testing.assert_equal(in_json, in_binary)

    inputs["input_ids"] += 1_000_000
    try:
        infer(client, "minilm", inputs, binary=True)
    except utils.InferenceServerException as error:
        assert error.status() == "400" and "out of range" in error.message(), error
    else:
        raise AssertionError("tokens that do not exist were accepted")


def extremes(dtype: np.dtype[Any]) -> NDArray[Any]:
    values: list[Any] = [False, True]
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        values = [limits.min, limits.smallest_subnormal, 0.1, np.nan, np.inf, -np.inf]
    elif dtype.kind != "b":
        values = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    return np.array(values, dtype).reshape(2, -1)


def check_copies(client: Any) -> None:
    inputs = {
        port["name"]: extremes(np.dtype(utils.triton_to_np_dtype(port["datatype"])))
        for port in client.get_model_metadata("model")["inputs"]
    }
    for binary in [False, True]:
        outputs = infer(client, "model", inputs, binary)
        for name, array in inputs.items():
            np.testing.assert_array_equal(outputs[f"{name}.copy"], array, name, strict=True)


def check_folder(client: Any) -> None:
    states = {model["name"]: model["state"] for model in client.get_model_repository_index()}
    assert states == {"broken": "UNAVAILABLE", "lookup": "READY", "negate": "READY"}, states
    assert client.is_server_ready() and not client.is_model_ready("broken")
    for model, first in [("lookup", ["TYPE_INT64", [-1, -1]]), ("negate", ["TYPE_FP32", [2, 3]])]:
        config = client.get_model_config(model)
        assert [config["input"][0]["data_type"], config["input"][0]["dims"]] == first, config
        assert config["name"] == model and config["max_batch_size"] == 0, config

    words = {"ids": np.array([[2, 0, 1]]), "mask": np.array([[1, 1, 0]])}
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    for compression in [None, "gzip", "deflate"]:
        for binary in [False, True]:
            scores = infer(client, "lookup", words, binary, compression)["scores"]
            np.testing.assert_array_equal(scores, [[9, 1, 0]])
            negated = infer(client, "negate", {"x": x}, binary, compression)["y"]
            np.testing.assert_array_equal(negated, -x)

    every = client.get_inference_statistics()["model_stats"]
    assert [(it["name"], it["inference_count"]) for it in every] == [("lookup", 6), ("negate", 6)]
    (own,) = client.get_inference_statistics("negate", "1")["model_stats"]
    times = own["inference_stats"]
    assert times["success"]["count"] == 6 and times["fail"]["count"] == 0, times
    assert 0 < times["compute_infer"]["ns"] <= times["success"]["ns"], times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the folder that zoo.py wrote")
    parser.add_argument("minilm", help="HOST:PORT of MiniLM")
    parser.add_argument("copies", help="HOST:PORT of a model that copies an input of each type")
    parser.add_argument("folder", help="HOST:PORT of the models `lookup`, `negate` and `broken`")
    arguments = parser.parse_args()
    check_minilm(http.InferenceServerClient(arguments.minilm), arguments.models)
    check_copies(http.InferenceServerClient(arguments.copies))
    check_folder(http.InferenceServerClient(arguments.folder))


if __name__ == "__main__":
    main()
