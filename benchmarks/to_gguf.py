"""Converts SmolLM2's safetensors to GGUF for llama.cpp, without torch. It needs the `gguf` package.

python -m benchmarks.to_gguf FOLDER OUT.gguf
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np


def convert(folder: Path, out: Path) -> None:
    config, tokenizer = (json.loads((folder / f"{name}.json").read_bytes()) for name in ("config", "tokenizer"))
    heads, layers = config["num_attention_heads"], config["num_hidden_layers"]
    if config["num_key_value_heads"] != heads or config["torch_dtype"] != "bfloat16":
        raise SystemExit("only bfloat16 models with one key head for each query head are supported")
    writer = gguf.GGUFWriter(out, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(layers)
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(heads)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(config["hidden_size"] // heads)

    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)
    writer.add_add_bos_token(False)

    # numpy has no bfloat16, so the safetensors library cannot hand these tensors over.
    raw = np.memmap(folder / "model.safetensors", np.uint8, "r")
    start = 8 + int(raw[:8].view("<u8")[0])
    tensors = json.loads(raw[8:start].tobytes())
    tensors.pop("__metadata__", None)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for key, tensor in tensors.items():
        bits = raw[start:][slice(*tensor["data_offsets"])].view(np.uint16).reshape(tensor["shape"])
        if "q_proj" in key or "k_proj" in key:
            # llama.cpp rotates neighbouring dimensions, where transformers pairs the two halves of a head.
            bits = bits.reshape(heads, 2, -1, bits.shape[1]).swapaxes(1, 2).reshape(bits.shape)
        name = names.get_name(key, try_suffixes=(".weight",))
        if bits.ndim == 1:
            writer.add_tensor(name, (bits.astype(np.uint32) << 16).view(np.float32))
        else:
            writer.add_tensor(name, bits.view(np.uint8), raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(*map(Path, sys.argv[1:]))
