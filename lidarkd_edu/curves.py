"""Space-filling curves (section II-B): the paper's φ⁻¹ is `encode`, and its φ is `decode`.

A curve visits every cell of a grid with 2^depth cells a side. A cell's code is its place on the
curve. Everything here works in two dimensions as in three.
"""

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor

Curve = Callable[[Tensor, int], Tensor]
"""Takes grid cells (N, 3) and the depth, and returns their codes (N,)."""

ORDERS = ("z", "z-trans", "hilbert", "hilbert-trans")
LEVELS_PER_LOOKUP = 4
BITS_PER_SPREAD = 16


def encode(grid: Tensor, order: str, depth: int) -> Tensor:
    """Return the codes (N,) of the cells `grid` (N, 3), whose values lie in [0, 2^depth)."""
    dims = grid.shape[1]
    _check(order, depth, dims)
    # Checked only on a CPU: reading a GPU's answer would stall it in the middle of a step.
    if grid.is_cpu and grid.numel() and not 0 <= grid.min() <= grid.max() < 2**depth:
        raise ValueError(f"At depth {depth}, cells must lie between 0 and {2**depth - 1}.")
    code = interleave([grid[:, axis] for axis in _axes(order, dims)], depth)
    return _walk(code, depth, dims, inverse=False) if order.startswith("hilbert") else code


def decode(code: Tensor, order: str, depth: int, dims: int = 3) -> Tensor:
    """Return the cells (N, dims) that have the codes `code` (N,)."""
    _check(order, depth, dims)
    if order.startswith("hilbert"):
        code = _walk(code, depth, dims, inverse=True)
    level = torch.arange(depth, device=code.device)
    bits = [code[:, None] >> (dims * level + dims - 1 - axis) & 1 for axis in _axes(order, dims)]
    return torch.stack([(axis_bits << level).sum(1) for axis_bits in bits], dim=1)


def curve(order: str) -> Curve:
    """Return one of the four orders as a plain function of (grid, depth)."""
    return partial(_encode_in_order, order)


def interleave(axes: list[Tensor], depth: int) -> Tensor:
    """Return the Z-order code (N,): the bits of x, y and z (each (N,)) in turn, highest first."""
    dims = len(axes)
    spread = _spread_table(dims, axes[0].device)
    code = torch.zeros_like(axes[0], dtype=torch.int64)
    for place, values in enumerate(reversed(axes)):
        for low in range(0, depth, BITS_PER_SPREAD):
            part = values if depth <= BITS_PER_SPREAD else values >> low & (len(spread) - 1)
            code.add_(spread.index_select(0, part), alpha=1 << (dims * low + place))
    return code


State = tuple[tuple[int, ...], tuple[int, ...], int]
"""How the Hilbert curve lies in a cube: the order of the axes, which are mirrored, and a parity."""


def hilbert_step(state: State, octant: int) -> tuple[int, State]:
    """Descend one level by Skilling's rule: when `octant` is visited, and the state inside it."""
    axes, mirrored, parity = list(state[0]), list(state[1]), state[2]
    dims = len(axes)
    bits = [(octant >> (dims - 1 - axes[a]) & 1) ^ mirrored[a] for a in range(dims)]
    digit = 0
    for a, bit in enumerate(bits):
        if bit:
            mirrored[0] ^= 1
        else:
            axes[0], axes[a] = axes[a], axes[0]
            mirrored[0], mirrored[a] = mirrored[a], mirrored[0]
        parity ^= bit  # The bits are a Gray code, and a running xor undoes it.
        digit = digit << 1 | parity
    return digit, (tuple(axes), tuple(mirrored), parity)


def hilbert_tables(dims: int) -> tuple[Tensor, Tensor]:
    """Every answer of `hilbert_step`: the digit and the next state's row, each (states, 2^dims)."""
    states: list[State] = [(tuple(range(dims)), (0,) * dims, 0)]
    steps = []
    for state in states:  # The list grows as the loop finds new states.
        for octant in range(1 << dims):
            digit, inner = hilbert_step(state, octant)
            if inner not in states:
                states.append(inner)
            steps.append((digit, states.index(inner)))
    digit_of, state_of = torch.tensor(steps).T.reshape(2, len(states), -1)
    return digit_of, state_of


def _walk(code: Tensor, depth: int, dims: int, inverse: bool) -> Tensor:
    """Turn Z-order codes (N,) into Hilbert codes, or back, reading several levels a lookup."""
    result = torch.zeros_like(code)
    state = torch.zeros_like(code, dtype=torch.int32)
    while depth:
        levels = depth % LEVELS_PER_LOOKUP or LEVELS_PER_LOOKUP
        depth -= levels
        table = _hilbert_table(dims, levels, inverse, code.device)
        n_digits = 1 << dims * levels
        digits = (code >> dims * depth).int().bitwise_and_(n_digits - 1)
        entry = table.index_select(0, digits.add_(state, alpha=n_digits))
        state = entry >> dims * levels
        result.add_(entry.bitwise_and_(n_digits - 1), alpha=1 << dims * depth)
    return result


@cache
def _hilbert_table(dims: int, levels: int, inverse: bool, device: torch.device) -> Tensor:
    """Tabulate `levels` steps at once: from the bits [state, octants] to [next state, digits]."""
    digit_of, state_of = hilbert_tables(dims)
    digits, inside = digit_of, state_of
    for _ in range(levels - 1):
        digits = (digits[..., None] << dims | digit_of[inside]).flatten(1)
        inside = state_of[inside].flatten(1)
    if inverse:
        digits = digits.argsort(1)
        inside = inside.gather(1, digits)
    return (inside << dims * levels | digits).flatten().to(device, torch.int32)


@cache
def _spread_table(dims: int, device: torch.device) -> Tensor:
    """Tabulate each number with its bits moved `dims` places apart: 0b111 -> 0b001001001."""
    table = torch.zeros(1, dtype=torch.int64)
    for bit in range(BITS_PER_SPREAD):
        table = torch.cat([table, table | 1 << dims * bit])
    return table.to(device)


def _axes(order: str, dims: int) -> list[int]:
    return [1, 0, *range(2, dims)] if order.endswith("-trans") else list(range(dims))


def _encode_in_order(order: str, grid: Tensor, depth: int) -> Tensor:
    return encode(grid, order, depth)


def _check(order: str, depth: int, dims: int) -> None:
    if order not in ORDERS:
        raise ValueError(f"There is no order {order!r}. Choose one of {', '.join(ORDERS)}.")
    if dims not in (2, 3) or not 1 <= depth <= 63 // dims:
        raise ValueError(f"Codes need 2 or 3 axes and at most 63 bits, not {dims} x {depth} bits.")
