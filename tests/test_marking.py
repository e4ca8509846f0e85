"""The checks of the course's exercises: right answers pass, and wrong ones are told why."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from lidarkd_edu import LidarKDError
from lidarkd_edu.course import agree, check, solutions
from lidarkd_edu.course.marking.checks import CORRECT, UNSOLVED, WRONG, made, mistakes, verdict
from lidarkd_edu.course.marking.exercises import BUILDS, EXERCISES, our_builds, run
from lidarkd_edu.serialization import cut_patches
from scripts.sync_notebooks import stub


def defined(name, source):
    return run(source, our_builds(), "<your answer>")[name]


def edited(name, *pairs):
    source = EXERCISES[name].solution
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    return defined(name, source)


@pytest.mark.parametrize("name", EXERCISES)
def test_the_stub_waits_the_solution_passes_and_each_mistake_gets_its_hint(name):
    assert verdict(name, defined(name, stub(EXERCISES[name].solution))).state == UNSOLVED
    assert verdict(name, getattr(solutions, name)).state == CORRECT
    assert len(mistakes()[name]) >= (6 if name in BUILDS else 3)
    for mistake in mistakes()[name]:
        result = verdict(name, made(name, mistake))
        assert result.state == WRONG and f"Hint: {mistake.hint}" in result.details, mistake


def test_lessons_01_to_10_have_one_build_each_of_10_to_30_lines():
    assert [EXERCISES[name].lesson for name in BUILDS] == [f"{n:02d}" for n in range(1, 11)]
    for name in BUILDS:
        lines = [line for line in EXERCISES[name].solution.splitlines() if line.strip()]
        assert 10 <= len([line for line in lines if '"""' not in line]) <= 30, name


def unguarded_iou(truth, prediction, c):
    t, p = truth[truth >= 0] == c, prediction[truth >= 0] == c
    return (t & p).sum().item() / (t | p).sum().item()


def three_levels(code, depth):
    bits = f"{code:06b}"[-6:]
    return [int(bits[::2], 2), int(bits[1::2], 2)]


def closed_edges(abc, height, width):
    a, b, c = abc.T
    return (c > 0) & (a >= 0) & (a <= width * c) & (b >= 0) & (b <= height * c)


def in_place(pixels, width):
    pixels[pixels[:, 0] >= 0, 1] = width - 1 - pixels[pixels[:, 0] >= 0, 1]
    return pixels


@pytest.mark.parametrize(
    ("name", "answer", "words"),
    [
        ("instance_number", lambda value: value / 65536, "Hint: `/` keeps"),
        ("instance_number", lambda value: float(value // 65536), "should hold whole numbers"),
        ("class_iou", unguarded_iou, "ZeroDivisionError"),
        ("z_decode", three_levels, "Hint: The depth is an argument"),
        ("inverse_of", lambda order: order.argsort().float(), "Hint: Floats cannot index"),
        ("inverse_of", lambda order: order.argsort().tolist(), "should be a tensor"),
        ("in_view", closed_edges, "should be False, and is True"),
        ("mirror_pixels", in_place, "changes its input"),
        ("snake_curve", lambda grid, depth: grid[:, 0].float() << depth, "it raised"),
        ("lucky_gain", lambda scores: None, "Is a `return` missing?"),
        ("lucky_gain", lambda scores: "large", "should be numbers"),
        ("patch_starts", lambda n, size: [0, [1]], "should be numbers"),
        ("lucky_gain", lambda scores: exit(), "SystemExit"),
    ],
)
def test_wrong_answers_that_were_written_apart_from_our_solutions_fail(name, answer, words):
    result = verdict(name, answer)
    assert result.state == WRONG and words in str(result)


def test_a_build_through_which_no_gradient_flows_fails():
    answer = edited("SparseConv", "F.pad(x,", "F.pad(x.detach(),")
    assert "no gradient reaches input 1" in verdict("SparseConv", answer).fault


def test_an_error_quotes_the_learners_own_line_and_gets_no_unrelated_hint():
    result = verdict("UNet", edited("UNet", "[parent] + skip", " + skip"))
    assert "RuntimeError at line" in result.fault and "self.narrow[level](x)" in result.fault
    assert "Hint" not in result.details


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("mean_iou", ["IoU.mean().item()", "IoU.double().mean()"]),
        ("instance_number", ["value >> 16", "torch.tensor(value) // 2**16"]),
        ("z_decode", ["[x, y]", "x, y"]),
        ("SparseConv", ["max(voxels.shape) + 1", "4096"]),
        (
            "SparseConv",
            [
                "self.offsets = torch",
                "self.register_buffer('offsets', torch",
                "kernel])",
                "kernel]))",
            ],
        ),
        ("total_loss", ["torch.zeros(())", "torch.zeros(1)"]),
        ("PatchBlock", ["-torch.inf", "-1e9"]),
        ("UNet", ["nn.ModuleList(BatchNorm", "nn.ModuleList(nn.BatchNorm1d"]),
        ("UNet", ["out_widths = widths[:-1]", "out_widths = list(widths[:-1])"]),
        ("train_step", ["model.zero_grad()", "[o.zero_grad() for o in optimizers]"]),
    ],
)
def test_other_right_answers_pass(name, changes):
    assert verdict(name, edited(name, *changes)).state == CORRECT


def test_our_block_is_torchs_own_transformer_layer():
    block = solutions.PatchBlock(8, heads=2)
    layer = nn.TransformerEncoderLayer(8, 2, 32, 0, F.gelu, batch_first=True, norm_first=True)
    layer.linear1, layer.linear2, attention = block.up, block.down, layer.self_attn
    attention.in_proj_weight.data = torch.cat(
        [block.W_Q.weight, block.W_K.weight, block.W_V.weight]
    )
    attention.in_proj_bias.data = torch.cat([block.W_Q.bias, block.W_K.bias, block.W_V.bias])
    attention.out_proj.load_state_dict(block.W_O.state_dict())
    x, patches = torch.randn(13, 8), cut_patches(torch.arange(13), [10, 3], size=4)
    expected = layer(patches.split(x), src_key_padding_mask=~patches.mask)
    torch.testing.assert_close(block(x, patches), patches.merge(expected))


def test_checking_prints_one_case_and_leaves_the_random_numbers_alone(capsys):
    def lucky_gain(scores):
        print("mine")
        return scores.max() - scores.min()

    before = torch.get_rng_state()
    check(lucky_gain)
    assert capsys.readouterr().out == "mine\nlucky_gain: correct\n"
    assert torch.equal(torch.get_rng_state(), before)


def test_a_disagreement_says_what_differs():
    ours = torch.zeros(2, 3)
    with pytest.raises(
        LidarKDError, match=r"A and B differ.*\[1, 2\] should be 0, and is 5 \(1 of 6"
    ):
        agree(
            ours.index_put((torch.tensor(1), torch.tensor(2)), torch.tensor(5.0)), ours, "A and B"
        )
    with pytest.raises(LidarKDError, match=r"shape \(2, 3\), and has \(3, 2\)"):
        agree(ours.T, ours, "A and B")
