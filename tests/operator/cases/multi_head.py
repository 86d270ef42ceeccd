import numpy as np

import plait
from support.case import Case, N, bools, floats

HEADS, WIDTH = 4, 3


def case(name, batch, queries, keys, *masks, key_heads=HEADS, extra=False, causal=False):
    """Both with the weights and without. The masks are for padding and then for attention."""
    features, key_features = HEADS * WIDTH, key_heads * WIDTH

    def function(query, memory, weight, bias, row, *masks):
        def run(need_weights):
            options = plait._C.AttentionOptions(
                0, True, extra, extra, None, None, True, key_heads, causal, need_weights, False
            )
            parameters = [weight, None, None, None, bias, *([row, -row] if extra else [None] * 2)]
            inputs = [query, memory, memory, *masks, None, None][:5]
            return plait._C.attention_layer(features, HEADS, options, parameters, inputs, False)

        return [*run(False), *run(True), row + 0]

    def reference(query, memory, weight, bias, row, *masks):
        (size, length, _), seen = query.shape, memory.shape[1]
        q = query @ weight[:features].T + bias[:features]
        k, v = np.split(memory @ weight[features:].T + bias[features:], 2, axis=-1)
        added = np.zeros((size, HEADS, length, seen + 2 * extra))
        if extra:
            rows = np.broadcast_to(np.concatenate([row, 0 * row], 1), (size, 2, key_features))
            k, v = np.concatenate([k, rows], 1), np.concatenate([v, -rows], 1)
        masks = [np.where(mask, -np.inf, 0) if mask.dtype == bool else mask for mask in masks]
        if masks:
            added[..., :seen] += masks[0][:, None, None]
        for mask in masks[1:]:
            added[..., :seen] += mask.reshape(size, HEADS, length, seen) if mask.ndim == 3 else mask
        if causal:
            added[..., :seen] += np.triu(np.full((length, seen), -np.inf), 1)
        q = q.reshape(size, length, HEADS, WIDTH)
        k, v = (
            np.repeat(x.reshape(*x.shape[:2], key_heads, WIDTH), HEADS // key_heads, 2)
            for x in (k, v)
        )
        weights = np.exp(np.einsum("blhw,bshw->bhls", q, k) / WIDTH**0.5 + added)
        weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
        output = np.einsum("bhls,bshw->blhw", weights, v).reshape(query.shape)
        return output, output, weights, row

    total = features + 2 * key_features
    inputs = [
        floats(batch, queries, features),
        floats(batch, keys, features),
        floats(total, features, low=-0.3, high=0.3),
        floats(total, low=-0.3, high=0.3),
        floats(1, 1, key_features),
    ]
    return Case(name, function, reference, [*inputs, *masks], large=20, slack=2)


CASES = [
    case("plain", N, 5, 6),
    case("causal-grouped", 2, N, N, key_heads=2, causal=True),
    case("padding", 2, 4, N, bools(2, N), key_heads=1, causal=True),
    case("bool-masks", 2, N, 2, bools(2, 2), bools(2 * HEADS, N, 2)),
    case("mixed-masks", N, 3, 4, floats(N, 4), bools(3, 4)),
    case("extra-keys", 2, 3, N, bools(2, N), floats(3, N), key_heads=2, extra=True, causal=True),
]
