"""Saves Transformers' models as GGUF files, with the `gguf` package's names and quantizers."""

import gguf
import numpy as np
import torch

Type = gguf.GGMLQuantizationType


def gguf_tensors(model, architecture):
    """Yields each tensor's name, the part of the model that it is, and the order of its rows."""
    config = model.config
    names = gguf.get_tensor_name_map(
        next(a for a, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture),
        config.num_hidden_layers,
    )
    for name, parameter in model.named_parameters():
        parts = {name: parameter.data}
        if name.endswith("gate_up_proj"):
            halves = zip(("gate", "up"), parameter.data.chunk(2, 1), strict=True)
            parts = {name.replace("gate_up", half): values for half, values in halves}
        for own, values in parts.items():
            rows = torch.arange(len(values))
            if architecture == "llama" and own.endswith(("q_proj.weight", "k_proj.weight")):
                rows = rows.view(-1, 2, config.head_dim // 2).transpose(1, 2).flatten()
            full = own + ".weight" if own.endswith("_proj") else own
            yield names.get_name(full, (".weight", ".bias")), values, rows


def save_gguf(model, path, type_of=lambda name: Type.Q4_0, keys=None, extra=None):
    """The model's matrices become what the file holds. A key that is None is left out."""
    config, architecture = model.config, model.config.model_type.replace("_", "")
    settings = {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.key_length": config.head_dim,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "rope.freq_base": float(config.rope_parameters["rope_theta"]),
    }
    if architecture == "qwen3moe":
        settings["expert_count"] = config.num_experts
        settings["expert_used_count"] = config.num_experts_per_tok
        settings["expert_feed_forward_length"] = config.moe_intermediate_size
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in (settings | (keys or {})).items():
        if value is not None:
            full = key if key.startswith(("split.", "tokenizer.")) else f"{architecture}.{key}"
            writer.add_key_value(full, value, gguf.GGUFValueType.get_type(value))
    for name, values, rows in gguf_tensors(model, architecture):
        kind = Type.F32 if values.dim() == 1 or "gate_inp" in name else type_of(name)
        stored = gguf.quantize(values[rows].float().numpy(), kind)
        values[rows] = torch.from_numpy(np.array(gguf.dequantize(stored, kind))).to(values.dtype)
        writer.add_tensor(name, stored, raw_dtype=kind)
    for name, (values, kind) in (extra or {}).items():
        writer.add_tensor(name, values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
