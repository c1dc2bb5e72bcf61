"""Transformers' models: tiny random ones, and their greedy tokens."""

import torch
import transformers


def tiny_model(family, **changes):
    """Its weights are large enough for every part to matter."""
    sizes = {"hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2, "vocab_size": 96}
    sizes |= {
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "pad_token_id": None,
    }
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **sizes | changes)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for name, parameter in model.named_parameters():
        parameter.data.normal_(float("norm" in name), 0.25)
    return model


@torch.no_grad()
def greedy(model, prompt, steps):
    """Goes on past the end of a text."""
    ids, cache, tokens = prompt, None, []
    for _ in range(steps):
        result = model(torch.tensor([ids]), cache=cache)
        ids, cache = [int(result.logits[0, -1].argmax())], result.cache
        tokens += ids
    return tokens
