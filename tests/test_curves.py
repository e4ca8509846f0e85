import csv

import pytest
import torch

from lidarkd_edu import curves


def z_by_hand(cell, depth):
    return sum(
        (4 * (cell[0] >> i & 1) + 2 * (cell[1] >> i & 1) + (cell[2] >> i & 1)) * 8**i
        for i in range(depth)
    )


def skilling(cell, depth):
    X = list(cell)
    for b in reversed(range(depth)):
        low = (1 << b) - 1
        for a in range(3):
            if X[a] >> b & 1:
                X[0] ^= low
            else:
                differ = (X[0] ^ X[a]) & low
                X[0] ^= differ
                X[a] ^= differ
    gray, code = z_by_hand(X, depth), 0
    while gray:
        code, gray = code ^ gray, gray >> 1
    return code


def test_codes_equal_ptv3(golden):
    with (golden / "curve_codes.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) > 100
    for row in rows:
        cell, depth = torch.tensor([[int(row[axis]) for axis in "xyz"]]), int(row["depth"])
        for order in curves.ORDERS:
            code = curves.encode(cell, order, depth)
            assert code.item() == int(row[f"code_{order}"])
            assert torch.equal(curves.decode(code, order, depth), cell)


@pytest.mark.parametrize(
    ("depth", "cell", "codes"),
    [
        (12, [2417, 1327, 1485], [37702026967, 22669110119, 62942877839, 26432131133]),
        (13, [4318, 7498, 5256], [501483065136, 520839769776, 372345214544, 404046436054]),
        (
            16,
            [20211, 45346, 53348],
            [128888253956212, 191678288732274, 98612414615747, 223799664087139],
        ),
    ],
)
def test_some_codes_of_ptv3(depth, cell, codes):
    assert [curves.encode(torch.tensor([cell]), o, depth).item() for o in curves.ORDERS] == codes


def test_known_codes():
    cell = torch.tensor([[5, 3, 6]])
    assert [curves.encode(cell, order, 3).item() for order in curves.ORDERS] == [350, 238, 400, 176]
    assert curves.encode(cell, "hilbert", 4).item() == 304


@pytest.mark.parametrize("depth", [1, 2, 4, 5, 11, 16, 17, 21])
def test_codes_follow_the_definitions_and_decode_back(depth):
    grid = torch.randint(2**depth, (100, 3))
    for order in curves.ORDERS:
        rule = skilling if order.startswith("hilbert") else z_by_hand
        cells = grid[:, [1, 0, 2]] if order.endswith("trans") else grid
        code = curves.encode(grid, order, depth)
        assert code.tolist() == [rule(cell, depth) for cell in cells.tolist()]
        assert torch.equal(curves.decode(code, order, depth), grid)


@pytest.mark.parametrize("dims", [2, 3])
def test_hilbert_visits_every_cell_by_unit_steps(dims):
    codes = torch.arange(32**dims)
    path = curves.decode(codes, "hilbert", 5, dims)
    assert (path.diff(dim=0).abs().sum(1) == 1).all()
    assert torch.equal(curves.encode(path, "hilbert", 5), codes)


@pytest.mark.parametrize(
    ("cell", "order", "depth"),
    [
        ([0, 0, 0], "peano", 3),
        ([0, 0, 0], "z", 22),
        ([8, 0, 0], "z", 3),
        ([0, -1, 0], "hilbert", 3),
    ],
)
def test_what_has_no_code_is_refused(cell, order, depth):
    with pytest.raises(ValueError):
        curves.encode(torch.tensor([cell]), order, depth)
