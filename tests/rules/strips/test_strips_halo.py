from itertools import combinations, product

import pytest
from spatial import same_pads

from optsolve.rules.strips.halo import Window, covers, exact_fit, least_same_fit, padded_fit, same_fit

PADDING, BEYOND = "padding", "beyond"


def windows_over(source, top, bottom, extent, stride, rounds_up=False):
    """What each window holds, found by laying the rows out."""
    laid = [PADDING] * top + list(range(*source)) + [PADDING] * bottom
    if len(laid) < extent:
        return []
    laid += [BEYOND] * (rounds_up * (stride - 1))
    return [laid[start : start + extent] for start in range(0, len(laid) - extent + 1, stride)]


def spans(count):
    return combinations(range(count + 1), 2)


def cases(extent, stride, paddings=None, rounds_up=False):
    for size in (1, 2, 5, 6, 7):
        for before, after in paddings or [same_pads(size, extent, stride)]:
            whole = windows_over((0, size), before, after, extent, stride, rounds_up)
            if any(isinstance(row, int) for each in whole for row in each) and (
                not rounds_up or whole[-1][0] in range(size)
            ):
                yield Window(size, len(whole), extent, stride, before, after), whole


def unspoiled(window, whole, fit, rounds_up=False):
    got = windows_over(fit.source, fit.top, fit.bottom, window.extent, window.stride, rounds_up)
    assert len(got) == fit.result[1] - fit.result[0]
    return {row for row, held in enumerate(got, fit.result[0]) if 0 <= row < len(whole) and held == whole[row]}


shapes = pytest.mark.parametrize(("extent", "stride"), list(product((1, 2, 3, 5), (1, 2, 3))))
PADDINGS = list(product((0, 1, 2, 4), repeat=2))


@shapes
@pytest.mark.parametrize("rounds_up", [False, True])
def test_an_exact_fit_spoils_nothing_and_reads_no_more_than_it_needs(extent, stride, rounds_up):
    for window, whole in cases(extent, stride, PADDINGS, rounds_up):
        for rows in spans(window.count):
            fit = exact_fit(window, rows)
            assert covers(fit.result, rows)
            assert 0 <= fit.source[0] < fit.source[1] <= window.size
            assert unspoiled(window, whole, fit, rounds_up) == set(range(*fit.result))
            first, last = whole[rows[0]], whole[rows[1] - 1]
            if PADDING not in first + last and BEYOND not in last:
                assert fit == ((first[0], last[-1] + 1), 0, 0, rows)


@shapes
def test_the_least_same_fit_is_the_least(extent, stride):
    for window, whole in cases(extent, stride):
        assert window.is_same
        fits = [fit for source in spans(window.size) if (fit := same_fit(window, source))]
        assert all((fit.top, fit.bottom) == same_pads(len(range(*fit.source)), extent, stride) for fit in fits)
        for rows in spans(window.count):
            good = [fit for fit in fits if unspoiled(window, whole, fit) >= set(range(*rows))]
            least = least_same_fit(window, rows)
            assert least in good
            assert len(range(*least.source)) == min(len(range(*fit.source)) for fit in good)


@shapes
def test_a_window_is_same_only_if_same_padding_gives_its_windows(extent, stride):
    for window, whole in cases(extent, stride, PADDINGS):
        same = windows_over((0, window.size), *same_pads(window.size, extent, stride), extent, stride)
        assert window.is_same == (same == whole)


@shapes
def test_a_padded_fit_takes_any_source_that_holds_the_rows_needed(extent, stride):
    for window, whole in cases(extent, stride, PADDINGS[::3]):
        for rows, source in product(spans(window.count), spans(window.size)):
            if covers(source, exact_fit(window, rows).source):
                fit = padded_fit(window, source, rows)
                assert min(fit.top, fit.bottom) >= 0
                assert unspoiled(window, whole, fit) >= set(range(*rows))
