"""Small configurations of timm's and transformers' architectures, and batches for them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import timm
import torch
import transformers

CLASSES = 5
WORDS = 60
Batch = dict[str, Any]


@dataclass(frozen=True)
class Architecture:
    """`batch(count, extra)` has `count` samples, whose free lengths grow with `extra`."""

    make: Callable[[], Any]
    batch: Callable[[int, int], Batch]
    dtype: Any = torch.float32


def _image_model(name: str, side: int = 64, step: int = 0, **settings: Any) -> Architecture:
    """`name` is a model's or a class's. The height and the width vary in multiples of `step`."""

    def batch(count: int, extra: int) -> Batch:
        return {"x": torch.randn(count, 3, side + step * extra, side + step * (extra // 2))}

    def make() -> Any:
        builder = (
            getattr(timm.models, name) if name[0].isupper() else partial(timm.create_model, name)
        )
        return builder(num_classes=CLASSES, **settings)

    # In float32, rounding tips some value across a ReLU's corner, which changes a whole gradient.
    return Architecture(make, batch, torch.float64)


def _transformer(
    kind: str, batch: Callable[[int, int], Batch], precision: Any = torch.float32, **settings: Any
) -> Architecture:
    def make() -> Any:
        model = getattr(transformers, kind)
        config = model.config_class(**settings)
        for part in config, *(getattr(config, name) for name in config.sub_configs):
            for name, value in list(vars(part).items()) if part else ():
                # The two libraries draw different numbers.
                if "drop" in name and isinstance(value, float):
                    setattr(part, name, 0.0)
        return model(config)

    return Architecture(make, batch, precision)


def _ids(count: int, length: int) -> Any:
    return torch.randint(3, WORDS, (count, length))


def _text(count: int, extra: int) -> Batch:
    length = 7 + 3 * extra
    mask = torch.arange(length) < torch.randint(3, length + 1, (count, 1))
    return {"input_ids": _ids(count, length), "attention_mask": mask.long()}


def _classified_text(count: int, extra: int) -> Batch:
    return _text(count, extra) | {"labels": torch.randint(CLASSES, (count,))}


def _predicted_text(count: int, extra: int) -> Batch:
    batch = _text(count, extra)
    return batch | {"labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)}


def _translated_text(count: int, extra: int) -> Batch:
    return _text(count, extra) | {"labels": _ids(count, 4 + 2 * extra)}


def _images(count: int, _extra: int) -> Batch:
    return {"pixel_values": torch.randn(count, 3, 32, 32)}


def _classified_images(count: int, extra: int) -> Batch:
    return _images(count, extra) | {"labels": torch.randint(CLASSES, (count,))}


def _speech(count: int, extra: int) -> Batch:
    return {"input_features": torch.randn(count, 8, 24), "labels": _ids(count, 4 + 2 * extra)}


def _segmented_images(count: int, extra: int) -> Batch:
    size = 32 + 8 * extra, 32 + 5 * extra
    return {
        "pixel_values": torch.randn(count, 3, *size),
        "labels": torch.randint(CLASSES, (count, *size)),
    }


def _classified_sound(count: int, extra: int) -> Batch:
    sound = torch.randn(count, 200 + 37 * extra)
    return {"input_values": sound, "labels": torch.randint(CLASSES, (count,))}


_LAYERS = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
}
_TOKENS = {"vocab_size": WORDS, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_ENCODER = _LAYERS | _TOKENS | {"num_labels": CLASSES}
_DECODER = _LAYERS | _TOKENS | {"num_key_value_heads": 2}
_VISION = _LAYERS | {"image_size": 32, "patch_size": 8}
_BOTH = _TOKENS | {"d_model": 32, "decoder_start_token_id": 1}
_BOTH |= {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in (("layers", 1), ("attention_heads", 4), ("ffn_dim", 48))
}
_ONE_EACH = 1, 1, 1, 1

ARCHITECTURES = {
    "resnet": _image_model("resnet18", step=9, layers=_ONE_EACH, channels=(8, 16, 16, 32)),
    "efficientnet": _image_model("test_efficientnet", step=9),
    "mobilenetv3": _image_model("tf_mobilenetv3_small_075"),
    "convnext": _image_model("convnextv2_atto", step=9, depths=_ONE_EACH),
    "densenet": _image_model("densenet121", step=9, block_config=(2, 2), growth_rate=8),
    "regnet": _image_model("regnety_002", step=9),
    "nfnet": _image_model("test_nfnet", step=32),
    "bit": _image_model(
        "ResNetV2",
        step=32,
        layers=(1, 1),
        channels=(128, 128),
        stem_type="fixed",
        conv_layer=timm.layers.StdConv2d,
    ),
    "vit": _image_model("vit_tiny_patch16_224", img_size=64, depth=2),
    "swin": _image_model(
        "swin_tiny_patch4_window7_224",
        56,
        img_size=56,
        embed_dim=12,
        depths=(2, 2),
        drop_path_rate=0.0,
    ),
    "mlp_mixer": _image_model("MlpMixer", img_size=64, num_blocks=2, embed_dim=32),
    "eva": _image_model("eva02_tiny_patch14_224", 56, img_size=56, depth=2),
    "xcit": _image_model("xcit_nano_12_p16_224", step=16, depth=1, cls_attn_layers=1),
    "levit": _image_model("levit_128s", img_size=64, depth=(1, 1, 1)),
    "pvt": _image_model("pvt_v2_b0", step=32, depths=_ONE_EACH),
    "efficientvit": _image_model("efficientvit_b0", step=32, depths=(1, 1, 1, 1, 1)),
    "bert": _transformer("BertForMaskedLM", _predicted_text, **_ENCODER),
    "distilbert": _transformer(
        "DistilBertForSequenceClassification", _classified_text, **_ENCODER, hidden_dim=48
    ),
    "roberta": _transformer("RobertaForSequenceClassification", _classified_text, **_ENCODER),
    "deberta": _transformer(
        "DebertaV2ForMaskedLM",
        _predicted_text,
        **_ENCODER,
        relative_attention=True,
        position_buckets=8,
        pos_att_type=["p2c", "c2p"],
    ),
    "gpt2": _transformer(
        "GPT2LMHeadModel", _predicted_text, n_embd=32, n_layer=2, n_head=4, **_TOKENS
    ),
    "llama": _transformer("LlamaForCausalLM", _predicted_text, **_DECODER),
    "mistral": _transformer("MistralForCausalLM", _predicted_text, **_DECODER, sliding_window=9),
    "t5": _transformer(
        "T5ForConditionalGeneration",
        _translated_text,
        **_TOKENS,
        d_model=32,
        d_kv=8,
        d_ff=48,
        num_layers=1,
        num_heads=4,
        decoder_start_token_id=0,
        feed_forward_proj="gated-gelu",
    ),
    "bart": _transformer("BartForConditionalGeneration", _translated_text, **_BOTH),
    "hf_vit": _transformer(
        "ViTForImageClassification", _classified_images, **_VISION, num_labels=CLASSES
    ),
    "whisper": _transformer(
        "WhisperForConditionalGeneration", _speech, **_BOTH, num_mel_bins=8, max_source_positions=12
    ),
    "clip": _transformer(
        "CLIPModel",
        lambda count, extra: _text(count, extra) | _images(count, extra),
        text_config=_LAYERS | _TOKENS,
        vision_config=_VISION,
        projection_dim=16,
    ),
    "modernbert": _transformer(
        "ModernBertForMaskedLM",
        _predicted_text,
        **_ENCODER,
        local_attention=4,
        cls_token_id=1,
        sep_token_id=2,
    ),
    "gemma2": _transformer(
        "Gemma2ForCausalLM", _predicted_text, **_DECODER, head_dim=8, sliding_window=9
    ),
    "segformer": _transformer(
        "SegformerForSemanticSegmentation",
        _segmented_images,
        torch.float64,
        num_labels=CLASSES,
        num_encoder_blocks=2,
        depths=[1, 1],
        sr_ratios=[2, 1],
        hidden_sizes=[8, 16],
        patch_sizes=[7, 3],
        strides=[4, 2],
        num_attention_heads=[1, 2],
        mlp_ratios=[2, 2],
        decoder_hidden_size=16,
    ),
    "wav2vec2": _transformer(
        "Wav2Vec2ForSequenceClassification",
        _classified_sound,
        **_ENCODER,
        conv_dim=(8, 8),
        conv_kernel=(10, 3),
        conv_stride=(5, 2),
        num_conv_pos_embeddings=8,
        num_conv_pos_embedding_groups=2,
        # Its masks are drawn by NumPy.
        apply_spec_augment=False,
    ),
}
