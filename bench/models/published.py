"""Models as people publish them: from the Hugging Face hub, or from an exporter's defaults.

Each has inputs at three shapes, of which the second is the one that is timed.
"""

import logging
import shutil
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from bench.ggml_build import WORK

Inputs = dict[str, npt.NDArray[Any]]
RANDOM = np.random.default_rng


@dataclass
class Published:
    write: Callable[[Path], object]
    inputs: Callable[..., Inputs]
    sizes: list[tuple[int, ...]]
    # For a quantized model: the one that it was made from, which is the reference.
    original: str | None = None


def file_of(name: str) -> Path:
    """Downloads or exports it, the first time."""
    path = WORK / "published" / name / "model.onnx"
    if not path.exists():
        partial = path.parent.with_name(f"{name}.partial")
        partial.mkdir(parents=True, exist_ok=True)
        PUBLISHED[name].write(partial / path.name)
        partial.replace(path.parent)
    return path


def from_hub(repository: str, name: str) -> Callable[[Path], object]:
    def write(path: Path) -> None:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(repository, name), path)

    return write


def export(
    path: Path,
    module: Any,
    call: Callable[..., Any],
    inputs: Inputs,
    axes: dict[str, dict[int, str]],
    outputs: list[str],
) -> None:
    """`call` takes the module and the inputs in order. `axes` names the dynamic ones."""
    import torch

    class Wrapper(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = module

        def forward(self, *tensors: Any) -> Any:
            return call(self.model, *tensors)

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Wrapper().eval(),
            tuple(map(torch.from_numpy, inputs.values())),
            path,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=(tuple(axes.get(name, {}) for name in inputs),),
            verbose=False,
        )


def noise(*shape: int) -> npt.NDArray[np.float32]:
    return RANDOM(sum(shape)).standard_normal(shape, np.float32)


def sentences(batch: int, tokens: int) -> Inputs:
    lengths = tokens - np.arange(batch)[:, None] * tokens // (2 * batch)
    mask = (np.arange(tokens) < lengths).astype(np.int64)
    ids = RANDOM(0).integers(1000, 30000, (batch, tokens)) * mask
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


minilm = from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def minilm_4bit(path: Path) -> None:
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    minilm(path)
    quantizer = MatMulNBitsQuantizer(onnx.load(path))
    quantizer.process()
    onnx.save(quantizer.model.model, path)


def tokens_after_cache(batch: int, tokens: int, past: int) -> Inputs:
    inputs: Inputs = {
        "input_ids": RANDOM(0).integers(0, 50000, (batch, tokens)),
        "attention_mask": np.ones((batch, past + tokens), np.int64),
    }
    for i in range(12):
        name = f"past_key_values.{i // 2}.{'value' if i % 2 else 'key'}"
        inputs[name] = np.roll(noise(batch, 12, past, 64), i) / 2
    return inputs


def distilgpt2(path: Path) -> None:
    import transformers

    def call(model: Any, ids: Any, mask: Any, *past: Any) -> tuple[Any, ...]:
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = model(ids, attention_mask=mask, past_key_values=cache, use_cache=True).logits
        return logits, *(t for layer in cache.layers for t in (layer.keys, layer.values))

    inputs = tokens_after_cache(2, 3, 5)
    axes = {name: {0: "batch", 2: "past"} for name in inputs}
    axes |= {"input_ids": {0: "batch", 1: "tokens"}, "attention_mask": {0: "batch", 1: "total"}}
    presents = [name.replace("past_key_values", "present") for name in list(inputs)[2:]]
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    export(path, model, call, inputs, axes, ["logits", *presents])


def spectrograms(batch: int) -> Inputs:
    return {"input_features": noise(batch, 80, 3000) / 2}


def transcript(batch: int, tokens: int, past: int) -> Inputs:
    """With no past, the file takes the branch that also computes the encoder's keys and values."""
    inputs: Inputs = {
        "input_ids": RANDOM(0).integers(0, 50000, (batch, tokens)),
        "encoder_hidden_states": noise(batch, 1500, 384),
    }
    for layer in range(4):
        for side, length in (("decoder", past), ("encoder", 1500 if past else 0)):
            for i, kind in enumerate(("key", "value")):
                values = np.roll(noise(batch, 6, length, 64), 2 * layer + i) / 2
                inputs[f"past_key_values.{layer}.{side}.{kind}"] = values
    return inputs | {"use_cache_branch": np.array([past > 0])}


def pictures(batch: int, height: int, width: int) -> Inputs:
    return {"pixel_values": noise(batch, 3, height, width)}


IMAGE = {0: "batch", 2: "height", 3: "width"}


def dinov2(path: Path) -> None:
    import transformers

    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    inputs, outputs = pictures(2, 224, 280), ["last_hidden_state", "pooler_output"]
    export(path, model, lambda m, x: m(x)[:2], inputs, {"pixel_values": IMAGE}, outputs)


def detr(path: Path) -> None:
    import transformers

    model = transformers.AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    inputs, outputs = pictures(2, 224, 320), ["logits", "pred_boxes"]
    export(path, model, lambda m, x: m(x)[:2], inputs, {"pixel_values": IMAGE}, outputs)


def seeded(make: Callable[..., Any], **config: Any) -> Any:
    import torch

    from bench.models.networks import randomised

    torch.manual_seed(0)
    return randomised(make(**config))


def latents(batch: int, height: int, width: int) -> Inputs:
    return {"sample": noise(batch, 4, height, width)}


def prompted_latents(batch: int, height: int, width: int) -> Inputs:
    steps = np.linspace(981, 41, batch, dtype=np.float32)
    return latents(batch, height, width) | {"timestep": steps, "prompt": noise(batch, 77, 384)}


def unet(path: Path) -> None:
    """Stable Diffusion's, with three levels of fewer channels."""
    import diffusers

    model = seeded(
        diffusers.UNet2DConditionModel,
        block_out_channels=(128, 256, 384),
        down_block_types=("CrossAttnDownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        cross_attention_dim=384,
    )
    axes = {"sample": IMAGE, "timestep": {0: "batch"}, "prompt": {0: "batch", 1: "tokens"}}
    export(path, model, lambda m, *x: m(*x).sample, prompted_latents(2, 16, 24), axes, ["noise"])


def vae(path: Path) -> None:
    """Stable Diffusion's decoder, with half the channels."""
    import diffusers

    model = seeded(
        diffusers.AutoencoderKL,
        block_out_channels=(64, 128, 256, 256),
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        layers_per_block=2,
    )
    axes = {"sample": IMAGE}
    export(path, model, lambda m, x: m.decode(x).sample, latents(2, 8, 12), axes, ["image"])


def labelled_latents(batch: int) -> Inputs:
    steps, labels = np.linspace(981, 41, batch, dtype=np.int64), np.arange(batch) * 207
    return latents(batch, 32, 32) | {"timestep": steps, "class_labels": labels}


def dit(path: Path) -> None:
    """DiT-S/2."""
    import diffusers

    sizes = {"num_attention_heads": 6, "attention_head_dim": 64, "num_layers": 12}
    model = seeded(diffusers.DiTTransformer2DModel, out_channels=8, **sizes)
    inputs = labelled_latents(2)
    axes = {name: {0: "batch"} for name in inputs}
    export(path, model, lambda m, *x: m(*x).sample, inputs, axes, ["noise"])


def phonemes(count: int) -> Inputs:
    """The scales are of the noise, the length, and the noise in the durations."""
    ids = RANDOM(0).integers(3, 120, (1, count)) * (np.arange(count) % 2 == 0)
    return {"input": ids, "input_lengths": np.array([count]), "scales": np.array([0, 1, 0], "f")}


SENTENCES: list[tuple[int, ...]] = [(1, 16), (1, 128), (5, 77)]
LATENTS: list[tuple[int, ...]] = [(1, 8, 12), (1, 32, 32), (2, 16, 20)]
PUBLISHED = {
    "minilm": Published(minilm, sentences, SENTENCES),
    "minilm-int8": Published(
        from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
        sentences,
        SENTENCES,
        "minilm",
    ),
    "minilm-4bit": Published(minilm_4bit, sentences, SENTENCES, "minilm"),
    "distilgpt2": Published(distilgpt2, tokens_after_cache, [(1, 64, 0), (1, 1, 255), (3, 5, 20)]),
    "whisper-encoder": Published(
        from_hub("Xenova/whisper-tiny", "onnx/encoder_model.onnx"), spectrograms, [(2,), (1,), (3,)]
    ),
    "whisper-decoder": Published(
        from_hub("Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx"),
        transcript,
        [(1, 4, 0), (1, 1, 40), (3, 1, 7)],
    ),
    "dinov2": Published(dinov2, pictures, [(2, 112, 154), (1, 224, 224), (1, 336, 448)]),
    "detr": Published(detr, pictures, [(2, 200, 150), (1, 480, 640), (1, 333, 500)]),
    "unet": Published(unet, prompted_latents, LATENTS),
    "vae": Published(vae, latents, LATENTS),
    "dit": Published(dit, labelled_latents, [(2,), (1,), (3,)]),
    "piper": Published(
        from_hub("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        phonemes,
        [(9,), (101,), (40,)],
    ),
}
