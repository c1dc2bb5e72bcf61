"""A fused graph and an unfused one agree but for rounding, on values that are not finite too."""

import numpy as np
import pytest

from tests.models.harness import groups_in, parse, random_values, results_of
from tests.models.patterns import ATTEND, CAUSAL, PATTERNS, QKV

GUARDED = ATTEND.replace(
    "o = MatMul(p, v)",
    "nan = IsNaN(p) zero = Constant<value=T {0}>() g = Where(nan, zero, p) o = MatMul(g, v)",
)
SQUARE = QKV.replace("20", "18")
HIDE = "h = Cast<to=9>(i) low = Constant<value=T {%s}>() masked = Where(h, low, scores)"
KEEP = HIDE.replace("low, scores", "scores, low")
TRIANGLE = """size = Constant<value_ints=[18,18]>() yes = Constant<value_int=1>() all = Expand(yes, size)
    i = Trilu<upper=0>(all) """
BIASED = "masked = Add(bias, scores)"
GRAPHS = PATTERNS | {
    "attention hidden": QKV % (4, 4, ", int64[18,1] i", ATTEND % (HIDE % "-1e9")),
    "attention hidden by a little": QKV % (4, 4, ", int64[18,20] i", ATTEND % (HIDE % "-3")),
    "attention kept": QKV % (4, 4, ", int64[2,1,18,1] i", ATTEND % (KEEP % "-inf")),
    "attention guarded": QKV % (4, 4, ", int64[2,1,18,1] i", GUARDED % (KEEP % "-inf")),
    "attention guarded bias": QKV % (4, 4, ", T[2,1,18,1] bias", GUARDED % BIASED),
    "attention causal": SQUARE % (4, 4, "", ATTEND % CAUSAL),
    "attention causal where": SQUARE % (4, 4, "", GUARDED % (TRIANGLE + KEEP % "-inf")),
}
DIRECT = ("--set", "conv2d.winograd=0")


def spoilt(model, seed):
    """The first is left as it is. Others have a few special values in one input."""
    inputs, random = random_values(model.graph.input, seed), np.random.default_rng(seed)
    reals = [x for x in inputs.values() if x.dtype.kind == "f"]
    if seed > 0:
        x = reals[seed % len(reals)]
        special = [np.inf, -np.inf, np.nan, 0][seed // len(reals) % 4]
        x.flat[random.choice(x.size, 1 + seed % 2)] = special
    return inputs


@pytest.mark.parametrize("name", GRAPHS)
def test_fusing_changes_only_roundings(name, tmp_path):
    model = parse(GRAPHS[name])
    inputs = [spoilt(model, seed) for seed in range(48)]
    direct = DIRECT if name.startswith("conv2d") else ()
    fused, explained = results_of(model, inputs, tmp_path / "fused")
    plain, _ = results_of(model, inputs, tmp_path / "plain", "--backends", "none", *direct)
    # A mask that is not constant takes a group to convert.
    assert groups_in(explained)[-1] == "halyard." + name.split()[0]
    for seed, (ours, theirs) in enumerate(zip(fused, plain, strict=True)):
        for got, expected in zip(ours, theirs, strict=True):
            size = abs(expected[np.isfinite(expected)]).max(initial=0)
            np.testing.assert_allclose(
                got, expected, rtol=0, atol=1e-5 * size, err_msg=f"seed {seed}"
            )


def test_winograd_is_named_and_can_be_declined(tmp_path):
    model = parse(PATTERNS["conv2d.nchw_oihw_bias wide"])
    assert "winograd_4" in results_of(model, [], tmp_path / "usual")[1]
    assert "path few_filters" in results_of(model, [], tmp_path / "direct", *DIRECT)[1]
