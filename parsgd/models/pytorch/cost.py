"""How long a module takes on one core, from a count of its work, so that simulations repeat."""

import math
from collections.abc import Callable
from typing import Any

from parsgd.models.pytorch.copying import tensors_in
from parsgd.models.pytorch.library import load_torch

# Round figures for a core of today: each call of an operator, each number that one returns, and
# each multiplication or addition in a product or a convolution.
_CALL_SECONDS, _NUMBER_SECONDS, _FLOP_SECONDS = 3e-6, 4e-10, 1.25e-11


def seconds_of(work: Callable[[], Any]) -> float:
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils.flop_counter import FlopCounterMode

    # Only its formulas are used. Its hooks fail on a loss that takes derivatives itself.
    formulas = FlopCounterMode(display=False, custom_mapping=_cpu_formulas()).flop_registry
    seconds = flops = 0.0

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, operator: Any, _: Any, given: Any, named: Any = None) -> Any:
            nonlocal seconds, flops
            answer = operator(*given, **named or {})
            numbers = 0 if operator.is_view else sum(x.numel() for x in tensors_in(answer))
            seconds += _CALL_SECONDS + _NUMBER_SECONDS * numbers
            if formula := formulas.get(operator.overloadpacket):
                flops += formula(*given, **named or {}, out_val=answer)
            return answer

    with Counting():
        work()
    return seconds + _FLOP_SECONDS * flops


def _cpu_formulas() -> dict[Any, Any]:
    """PyTorch's counter knows these fused operators only on GPUs. A formula gets their shapes."""
    aten = load_torch().ops.aten

    def attention(query: Any, key: Any, *_: Any, **__: Any) -> int:
        return 4 * math.prod(query) * key[-2]

    def attention_backward(_: Any, query: Any, key: Any, *__: Any, **___: Any) -> int:
        return 10 * math.prod(query) * key[-2]

    def recurrence(inputs: Any, of_inputs: Any, of_hidden: Any, *_: Any, **__: Any) -> int:
        return 2 * math.prod(inputs[:-1]) * (math.prod(of_inputs) + math.prod(of_hidden))

    return {
        aten._scaled_dot_product_flash_attention_for_cpu: attention,
        aten._scaled_dot_product_flash_attention_for_cpu_backward: attention_backward,
        aten.mkldnn_rnn_layer: recurrence,
        aten.mkldnn_rnn_layer_backward: lambda *shapes, **_: 2 * recurrence(*shapes),
    }
