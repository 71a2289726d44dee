"""A character-level GPT on a text file of your choice.

    python examples/char_gpt.py input.txt [--steps 2000] [--workers 1]

The sizes and the recipe are those that nanoGPT gives for a CPU. With several workers, each takes
its share of every batch.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

import parsgd

CONTEXT, BATCH = 64, 12


class Windows(torch.utils.data.Dataset):
    """Each item is a stretch of the text, and the same stretch one character later."""

    def __init__(self, codes: torch.Tensor) -> None:
        self.codes = codes

    def __len__(self) -> int:
        return max(0, len(self.codes) - CONTEXT)

    def __getitem__(self, start: int) -> tuple[torch.Tensor, torch.Tensor]:
        window = self.codes[start : start + CONTEXT + 1]
        return window[:-1], window[1:]


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.before_attention = nn.LayerNorm(width, bias=False)
        self.queries_keys_values = nn.Linear(width, 3 * width, bias=False)
        self.mix = nn.Linear(width, width, bias=False)
        self.before_widening = nn.LayerNorm(width, bias=False)
        self.widen = nn.Linear(width, 4 * width, bias=False)
        self.narrow = nn.Linear(4 * width, width, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        all_three = self.queries_keys_values(self.before_attention(x))
        queries, keys, values = all_three.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.narrow(F.gelu(self.widen(self.before_widening(x))))


class GPT(nn.Module):
    def __init__(self, letters: int, layers: int = 4, heads: int = 4, width: int = 128) -> None:
        super().__init__()
        self.letters, self.places = nn.Embedding(letters, width), nn.Embedding(CONTEXT, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        self.last_norm = nn.LayerNorm(width, bias=False)
        for name, parameter in self.named_parameters():
            adds_to_stream = name.endswith(("mix.weight", "narrow.weight"))
            if parameter.ndim == 2:
                nn.init.normal_(
                    parameter, std=0.02 / (math.sqrt(2 * layers) if adds_to_stream else 1)
                )

    def forward(self, codes: torch.Tensor) -> torch.Tensor:
        x = self.letters(codes) + self.places.weight[: codes.shape[1]]
        return self.last_norm(self.blocks(x)) @ self.letters.weight.T


def next_letter_loss(net: nn.Module, batch: Any) -> torch.Tensor:
    codes, following = batch
    return F.cross_entropy(net(codes).flatten(0, 1), following.flatten())


def adamw(net: nn.Module) -> torch.optim.Optimizer:
    groups = [
        {"params": [p for p in net.parameters() if p.ndim == 2], "weight_decay": 0.1},
        {"params": [p for p in net.parameters() if p.ndim < 2], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=1e-3, betas=(0.9, 0.99))


def prepare(text: str, **sizes: int) -> tuple[GPT, Windows, Windows]:
    """The network, the first nine tenths of the text, and the rest."""
    numbers = {letter: number for number, letter in enumerate(sorted(set(text)))}
    codes, split = torch.tensor([numbers[letter] for letter in text]), len(text) * 9 // 10
    torch.manual_seed(0)
    return GPT(len(numbers), **sizes), Windows(codes[:split]), Windows(codes[split:])


def schedule(epochs: float) -> parsgd.schedules.Schedule:
    return parsgd.schedules.Warmup(parsgd.schedules.Cosine(1e-3, end=1e-4), epochs / 20)


def report(checkpoint: parsgd.Checkpoint) -> None:
    print(f"{checkpoint.seconds:6.1f} s  validation loss {checkpoint.metrics['test_loss']:.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a character-level GPT.")
    parser.add_argument("text", type=Path, help="a text file in UTF-8")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--workers", type=int, default=1, choices=[1, 2, 3, 4, 6, 12])
    parser.add_argument("--resume", type=Path, help="a folder in which to keep the run's state")
    given = parser.parse_args()

    net, training, validation = prepare(given.text.read_text(encoding="utf-8-sig"))
    problem = parsgd.Problem.from_torch(net, training, next_letter_loss, validation, evaluate=512)
    rule = parsgd.TorchOptimizer(adamw, clip=1.0)
    strategy = parsgd.Synchronous(1, BATCH // given.workers, rule=rule)
    epochs = given.steps * BATCH / len(training)
    options = {"checkpoints": 10, "callback": report, "resume": given.resume}
    result = parsgd.run(problem, strategy, given.workers, epochs, schedule(epochs), **options)
    print(f"{result.throughput * CONTEXT:,.0f} characters a second")


if __name__ == "__main__":
    main()
