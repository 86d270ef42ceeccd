"""Takes LoRA steps with a model of Llama-3.2-1B's shapes, and compares memory with the forecast."""

import argparse
import resource
import time

import plait
from plait import Tensor, nn, optim

CONFIG = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
}
GIB = 2**30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=2048)
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--memory-limit", help="such as 4G")
    args = parser.parse_args()

    model = plait.models.from_config(CONFIG, plait.bfloat16)
    print(f"{sum(each.size for each in model.parameters()) / 1e9:.2f} billion parameters")
    nn.add_lora(model, rank=16)
    optimizer = optim.AdamW([each for each in model.parameters() if each.requires_grad])

    @plait.compile(memory_limit=args.memory_limit)
    def step(ids: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = model.loss(ids, ids)
        loss.backward()
        optimizer.step()
        return loss

    ids = plait.randint(0, model.embedding.num_embeddings, (1, args.tokens))
    print(f"forecast: {step.memory(ids).peak_bytes / GIB:.2f} GiB")
    for _ in range(args.steps):
        start = time.perf_counter()
        loss = step(ids).item()
        print(f"loss {loss:.3f} after {time.perf_counter() - start:.1f} s")
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"the pool's peak: {plait.memory_stats().peak_bytes / GIB:.2f} GiB")
    print(f"the process's peak: {resident / GIB:.2f} GiB")


if __name__ == "__main__":
    main()
