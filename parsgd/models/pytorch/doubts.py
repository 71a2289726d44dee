"""Warnings about a module that trains, but probably not as its author means it to."""

from typing import Any

from parsgd.models.pytorch.library import load_torch


def about_scores(module: Any, targets: str) -> list[str]:
    nn, last = load_torch().nn, module
    while isinstance(last, nn.Sequential) and len(last):
        last = last[-1]
    if targets == "real" or not isinstance(last, nn.Sigmoid | nn.Softmax):
        return []
    return [f"the module ends in {type(last).__name__}, but the loss needs raw scores; remove it"]


def about_modes(module: Any) -> list[str]:
    """A pretrained part arrives in eval mode, and a script's loop would have changed that."""
    for path, part in module.named_modules():
        if not part.training and any(p.requires_grad for p in part.parameters()):
            if any(type(inner).__name__.startswith("Dropout") for inner in part.modules()):
                return [
                    f"the module's part {path} is in eval mode, so it trains without dropout; "
                    "if that is not meant, call module.train() before you hand it over"
                ]
    return []
