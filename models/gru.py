"""The gated recurrent unit on a graph, which AGCRN and CLCRN share.

    r, u = σ(Φ(x) W_xg + Φ(h) W_hg + b_g)         Φ(v) = [S_1 v ; ... ; S_K v]
    c    = tanh(Φ(x) W_xc + Φ(r ⊙ h) W_hc + b_c)
    h'   = u ⊙ h + (1 - u) ⊙ c

Shapes: B samples, N stations, K supports, I inputs, U width, and G sets of weights: 1, or one a station.
Signals are [B, N, channels].

Autograd would take the gradient of every weight at every step, and add them up one by one. `_Tape` keeps the
steps side by side instead, and takes each gradient in one product, which saves two fifths of the kernels.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


class Weights(NamedTuple):
    """What a layer reads at every step. Outputs are in the order r, u, c."""

    supports: Tensor  # [N·K, N]
    bias: Tensor  # [G, 1, 3U]
    on_input: Tensor  # [G, K·I, 3U]
    gate_on_state: Tensor  # [G, K·U, 2U]
    cand_on_state: Tensor  # [G, K·U, U]


class Slots(NamedTuple):
    """Where a step writes h', Φ(h'), r ⊙ h and Φ(r ⊙ h). None makes a new tensor."""

    state: Tensor | None = None
    spread_state: Tensor | None = None
    kept: Tensor | None = None
    spread_kept: Tensor | None = None


def spread(supports: Tensor, signal: Tensor, out: Tensor | None = None) -> Tensor:
    """Φ: [B, N, I] to [B, N, K·I]."""
    batch, stations, channels = signal.shape
    out = None if out is None else out.view(batch, -1, channels)
    return torch.bmm(supports.expand(batch, -1, -1), signal, out=out).view(batch, stations, -1)


def _grouped(signal: Tensor, weight: Tensor) -> Tensor:
    """A view [G, rows, channels] of a signal, with the rows that each set of weights maps."""
    return signal.view(-1, len(weight), signal.shape[-1]).transpose(0, 1)


def _mapped(signal: Tensor, weight: Tensor, plus: Tensor | None = None, out: Tensor | None = None) -> Tensor:
    """signal · weight + plus, where `plus` is grouped already."""
    rows, out = _grouped(signal, weight), None if out is None else _grouped(out, weight)
    result = torch.bmm(rows, weight, out=out) if plus is None else torch.baddbmm(plus, rows, weight, out=out)
    return result.transpose(0, 1).view(*signal.shape[:2], -1)


def _add_mapped(total: Tensor, signal: Tensor, weight: Tensor) -> Tensor:
    """total += signal · weight"""
    _grouped(total, weight).baddbmm_(_grouped(signal, weight), weight)
    return total


class Cell(nn.Module):
    """One step of the equations above. It owns no weights."""

    repeated = True  # compile this, not the unrolled loop
    compiled = False

    def compile(self, *args: Any, **kwargs: Any) -> None:
        self.compiled = True
        super().compile(*args, **kwargs)

    def forward(
        self, w: Weights, spread_input: Tensor, state: Tensor, spread_state: Tensor, into: Slots
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """h' and Φ(h'), then r, u and c."""
        gates = 2 * state.shape[-1]
        drive = _mapped(spread_input, w.on_input, plus=w.bias)
        reset, update = _add_mapped(drive[..., :gates], spread_state, w.gate_on_state).sigmoid().chunk(2, -1)
        kept = spread(w.supports, torch.mul(reset, state, out=into.kept), into.spread_kept)
        candidate = _add_mapped(drive[..., gates:], kept, w.cand_on_state).tanh()
        state = torch.lerp(candidate, state, update, out=into.state)
        return state, spread(w.supports, state, into.spread_state), reset, update, candidate


class Recurrence:
    """One layer during one pass. Call it exactly `steps` times, and use the result of the last call."""

    def __init__(self, cell: Cell, weights: Weights, state: Tensor, steps: int) -> None:
        self.cell, self.state = cell, state
        self.weights = Weights(*(weight.to(state.dtype) for weight in weights))  # bf16 under autocast
        # The compiler derives a backward pass of its own.
        taped = torch.is_grad_enabled() and not cell.compiled
        self.tape = _Tape(cell, self.weights, state, steps) if taped else None
        self.spread_state = self.tape.spread_state[0] if self.tape else spread(self.weights.supports, state)

    def __call__(self, spread_input: Tensor) -> Tensor:
        """Take a step on Φ(x). Returns Φ(h'), which the layer above reads, and leaves h' in `state`."""
        step: tuple[Tensor, ...]
        if self.tape is None:
            step = self.cell(self.weights, spread_input, self.state, self.spread_state, Slots())
        else:
            # Only the first step is tied to the weights. Its backward pass runs last, and answers for all.
            weights = () if self.tape.inputs else self.weights
            step = _TapedStep.apply(self.tape, spread_input, self.state, *weights)  # type: ignore[no-untyped-call]
        self.state, self.spread_state = step[0], step[1]
        return self.spread_state


class _Tape:
    """A layer's signals at all steps, [steps, B, N, channels], and the loss's gradients by them (d_...)."""

    @torch.no_grad()
    def __init__(self, cell: Cell, weights: Weights, state: Tensor, steps: int) -> None:
        self.cell, self.w = cell, Weights(*(weight.detach() for weight in weights))
        batch, stations, self.width = state.shape
        spread_width = weights.cand_on_state.shape[1]

        def room(length: int, channels: int) -> Tensor:
            return state.new_empty(length, batch, stations, channels)

        self.inputs: list[Tensor] = []
        self.state, self.kept = room(steps + 1, self.width), room(steps, self.width)
        self.spread_state, self.d_spread_state = room(steps + 1, spread_width), room(steps + 1, spread_width)
        self.spread_kept, self.d_spread_kept = room(steps, spread_width), room(steps, spread_width)
        self.d_drive = room(steps + 1, 3 * self.width)
        self.d_drive[steps].zero_()  # no step follows the last
        spread(self.w.supports, self.state[0].copy_(state), self.spread_state[0])

    def forward(self, spread_input: Tensor) -> tuple[Tensor, ...]:
        t = len(self.inputs)
        self.inputs.append(spread_input.detach())
        into = Slots(self.state[t + 1], self.spread_state[t + 1], self.kept[t], self.spread_kept[t])
        return self.cell.forward(self.w, spread_input, self.state[t], self.spread_state[t], into)

    def _gathered(self, d_spread: Tensor, plus: Tensor | None = None) -> Tensor:
        """The transpose of Φ: [B, N, K·U] to [B, N, U]."""
        back = self.w.supports.T.expand(len(d_spread), -1, -1)
        d_spread = d_spread.view(len(d_spread), -1, self.width)
        return torch.bmm(back, d_spread) if plus is None else torch.baddbmm(plus, back, d_spread)

    def d_state(self, t: int, direct: Tensor | None, d_spread: Tensor | None) -> Tensor:
        """The whole gradient by state t: its own, that by its Φ, and that by the gates which read its Φ."""
        weight = self.w.gate_on_state.mT
        plus = None if d_spread is None else _grouped(d_spread, weight)
        d_gates = self.d_drive[t, ..., : 2 * self.width]
        return self._gathered(_mapped(d_gates, weight, plus, self.d_spread_state[t]), direct)

    def backward(
        self, t: int, d_new: Tensor, reset: Tensor, update: Tensor, candidate: Tensor
    ) -> tuple[Tensor, Tensor]:
        """From the gradient by h', those by Φ(x) and, leaving out the way through the gates, by h."""
        state, new = self.state[t], self.state[t + 1]
        d_reset, d_update, d_candidate = self.d_drive[t].chunk(3, -1)  # by the arguments of σ and tanh
        d_state = d_new * update
        torch.mul(d_state, state - new, out=d_update)  # h - h' = (1 - u)(h - c)
        torch.ops.aten.tanh_backward(d_new - d_state, candidate, grad_input=d_candidate)
        d_kept = self._gathered(_mapped(d_candidate, self.w.cand_on_state.mT, out=self.d_spread_kept[t]))
        torch.ops.aten.sigmoid_backward(d_kept * state, reset, grad_input=d_reset)
        return _mapped(self.d_drive[t], self.w.on_input.mT), d_state.addcmul_(d_kept, reset)

    def d_weights(self) -> Weights:
        """Each weight's gradient, summed over the steps by one product."""

        def of_supports(d_spread: Tensor, signal: Tensor) -> Tensor:
            signal = signal.flatten(0, 1)
            return torch.bmm(d_spread.view(len(signal), -1, self.width), signal.mT).sum(0)

        d_drive = _grouped(self.d_drive[:-1], self.w.bias)
        d_gates, d_candidate = torch.split(d_drive, 2 * self.width, dim=-1)
        return Weights(
            of_supports(self.d_spread_state, self.state) + of_supports(self.d_spread_kept, self.kept),
            d_drive.sum(1, keepdim=True),
            _grouped(torch.stack(self.inputs), d_drive).mT @ d_drive,
            _grouped(self.spread_state[:-1], d_drive).mT @ d_gates,
            _grouped(self.spread_kept, d_drive).mT @ d_candidate,
        )


class _TapedStep(torch.autograd.Function):
    """Puts one step of a `_Tape` into autograd's graph."""

    @staticmethod
    def forward(ctx: Any, tape: _Tape, spread_input: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
        ctx.tape, ctx.t = tape, len(tape.inputs)
        ctx.set_materialize_grads(False)
        state, spread_state, *gates = tape.forward(spread_input)
        ctx.save_for_backward(*gates)
        # Without `.data`, autograd would take a later step's write to the tape for a change to these.
        return state.data, spread_state.data

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_new: Tensor | None, d_spread: Tensor | None) -> tuple[Tensor | None, ...]:
        tape, t = ctx.tape, ctx.t
        d_input, d_state = tape.backward(t, tape.d_state(t + 1, d_new, d_spread), *ctx.saved_tensors)
        if t:
            return None, d_input, d_state
        return None, d_input, tape.d_state(0, d_state, None), *tape.d_weights()
