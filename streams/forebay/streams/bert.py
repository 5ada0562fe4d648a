"""Runs a BERT model from its safetensors file with numpy, for encoders that are published without an ONNX file."""

from pathlib import Path
from typing import Any, cast

import numpy as np
import orjson
from numpy.typing import NDArray
from safetensors import safe_open

States = NDArray[np.float32]
_WORDS = "embeddings.word_embeddings.weight"


class Bert:
    """A thread-safe BERT model. Its word embeddings are most of its size, so they are read from disk row by row."""

    def __init__(self, weights_file: Path, config_file: Path) -> None:
        config = orjson.loads(config_file.read_bytes())
        kind = config.get("model_type"), config.get("hidden_act"), config.get("position_embedding_type", "absolute")
        if kind != ("bert", "gelu", "absolute"):
            raise ValueError(f"only a plain BERT runs from safetensors, and this is {kind[0]!r}; export it to ONNX")
        self._layers, self._heads = config["num_hidden_layers"], config["num_attention_heads"]
        self._epsilon = config["layer_norm_eps"]
        self._file = cast(Any, safe_open(weights_file, "numpy"))
        stored = {name.removeprefix("bert."): name for name in self._file.keys()}  # noqa: SIM118
        self._words = self._file.get_slice(stored.pop(_WORDS))
        self._weights: dict[str, States] = {}
        for name, key in stored.items():
            tensor = self._file.get_tensor(key)
            # A dense layer is stored by output, and multiplies faster by input.
            self._weights[name] = np.ascontiguousarray(tensor if "embeddings." in name else tensor.T, np.float32)

    def states(self, tokens: list[int]) -> States:
        """The last layer's state of each token."""
        states = np.concatenate([self._words[token : token + 1] for token in tokens]).astype(np.float32)
        states += self._weights["embeddings.position_embeddings.weight"][: len(tokens)]
        states += self._weights["embeddings.token_type_embeddings.weight"][0]
        states = self._normalised("embeddings", states)
        for number in range(self._layers):
            layer = f"encoder.layer.{number}"
            attended = self._dense(f"{layer}.attention.output.dense", self._attend(f"{layer}.attention.self", states))
            states = self._normalised(f"{layer}.attention.output", states + attended)
            widened = _gelu(self._dense(f"{layer}.intermediate.dense", states))
            states = self._normalised(f"{layer}.output", states + self._dense(f"{layer}.output.dense", widened))
        return states

    def _dense(self, name: str, states: States) -> States:
        return states @ self._weights[f"{name}.weight"] + self._weights[f"{name}.bias"]

    def _attend(self, name: str, states: States) -> States:
        queries, keys, values = (
            self._dense(f"{name}.{part}", states).reshape(len(states), self._heads, -1).swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        scores = queries @ keys.swapaxes(1, 2) / keys.shape[2] ** 0.5
        shares = np.exp(scores - scores.max(axis=2, keepdims=True))
        return np.asarray((shares @ values / shares.sum(axis=2, keepdims=True)).swapaxes(0, 1).reshape(states.shape))

    def _normalised(self, name: str, states: States) -> States:
        centred = states - states.mean(axis=1, keepdims=True)
        scaled = centred / np.sqrt((centred * centred).mean(axis=1, keepdims=True) + self._epsilon)
        return np.asarray(scaled * self._weights[f"{name}.LayerNorm.weight"] + self._weights[f"{name}.LayerNorm.bias"])


def _gelu(states: States) -> States:
    """Compute GELU by its usual tanh approximation, since numpy has no error function."""
    return np.asarray(states * (0.5 + 0.5 * np.tanh(states * (0.7978846 + 0.03567741 * states * states))))
