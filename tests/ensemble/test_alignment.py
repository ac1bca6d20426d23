"""pandas inputs whose rows or columns do not line up are refused, never matched by position."""

import numpy as np
import pandas as pd
import pytest

from diversa import InputError, ensemble

Y = pd.Series([0, 1, 1, 0, 1, 1])
REVERSED = Y.iloc[::-1]
SHUFFLED = Y.iloc[[2, 0, 1, 5, 3, 4]]
VOTE = {"loss": "zero_one"}

CALLS = {
    "combine": lambda x: ensemble.combine([Y, x], **VOTE),
    "combine with abstentions": lambda x: ensemble.combine([Y, x], abstain=-1, **VOTE),
    "disagreement": lambda x: ensemble.disagreement({"a": Y, "b": x}, **VOTE),
    "decompose": lambda x: ensemble.decompose([x], Y, abstain=-1, **VOTE),
    "pairwise": lambda x: ensemble.pairwise([Y, x], Y, measure="kappa"),
    "size_curve": lambda x: ensemble.size_curve([Y, x], Y, loss="squared"),
    "certify's mask": lambda x: ensemble.certify([Y], Y, mask=[x > 0], **VOTE),
    "a fit's mask": lambda x: ensemble.fit_weights([Y], Y, mask=[x > 0], **VOTE),
    "sample_weight": lambda x: ensemble.decompose([Y], Y.to_numpy(), sample_weight=x, **VOTE),
    "groups": lambda x: ensemble.cross_validate([Y], Y.to_numpy(), groups=x, **VOTE),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_one_index_in_two_orders_is_refused(call):
    call(Y)
    with pytest.raises(InputError, match="same index as .* in another order"):
        call(REVERSED)


@pytest.mark.parametrize("reordered", [REVERSED, SHUFFLED])
def test_frames_that_are_read_must_line_up_unless_they_have_ids(reordered):
    with pytest.raises(InputError, match="another order"):
        ensemble.read({"a": Y.to_frame("p"), "b": reordered.to_frame("p")})
    with_ids = [x.to_frame("p").assign(id=x.index + 10) for x in (Y, reordered)]
    assert ensemble.read(with_ids).predictions.tolist() == [Y.tolist()] * 2


def test_weights_that_were_sorted_are_refused():
    weights = pd.Series([1.0, 3.0])
    assert ensemble.combine([[0], [1]], loss="squared", weights=weights) == 0.75
    with pytest.raises(InputError, match="sort_index"):
        ensemble.combine([[0], [1]], loss="squared", weights=weights.sort_values(ascending=False))


def test_an_output_that_a_regressor_lacks_is_not_filled_with_zeros():
    outputs = pd.DataFrame({"u": [2.0, 4.0], "v": [6.0, 8.0]})
    assert np.array_equal(ensemble.combine([outputs, outputs[["v", "u"]]], loss="squared"), outputs)
    for other in (outputs[["u"]], outputs.rename(columns={"v": "w"})):
        with pytest.raises(InputError, match="do not all have the same columns"):
            ensemble.combine([outputs, other], loss="squared")


def test_frames_that_all_have_a_shuffled_index_are_matched_by_it():
    data = ensemble.read([SHUFFLED.to_frame("p"), SHUFFLED.iloc[::-1].to_frame("p")])
    assert data.predictions.tolist() == [SHUFFLED.tolist()] * 2
