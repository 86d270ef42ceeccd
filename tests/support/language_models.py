"""Small language models with random weights."""

import plait

DECODER = {
    "vocab_size": 40,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.3,
}
CONFIGS = {
    "llama": DECODER | {"model_type": "llama", "tie_word_embeddings": True, "rope_theta": 50},
    "mistral": DECODER | {"model_type": "mistral", "sliding_window": 3},
    "qwen2": DECODER | {"model_type": "qwen2"},
    "qwen3": DECODER | {"model_type": "qwen3", "head_dim": 6},
    "gpt2": {
        "model_type": "gpt2",
        "vocab_size": 40,
        "n_embd": 16,
        "n_head": 2,
        "n_layer": 2,
        "n_positions": 32,
        "initializer_range": 0.3,
    },
}


def small_model(family="llama", dtype=None, device=None, **changes):
    """In evaluation mode. Its biases and norms are random too."""
    plait.manual_seed(0)
    model = plait.models.from_config(CONFIGS[family] | changes, dtype, device)
    for parameter in model.parameters():
        if parameter.ndim == 1:
            plait.nn.init.normal_(parameter, 0.8, 0.2)
    return model.eval()


def randomize_adapters(model):
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            plait.nn.init.normal_(parameter, std=0.1)
    return model
