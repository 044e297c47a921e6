import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from wsvd_cli.io.text.scanner import BadLine, parse_counts, parse_numbers, read_number

quick = settings(derandomize=True, deadline=None, database=None, max_examples=200)


def test_every_number_is_the_nearest_float():
    rng = np.random.default_rng(0)
    values = rng.normal(size=20_000) * 10.0 ** rng.integers(-30, 30, 20_000)
    for style in ("{!r}", "{:.3f}", "{:.15g}", "{:.16g}", "{:.6E}", "{:.18e}", "{:.0f}"):
        fields = [style.format(value) for value in values.tolist()]
        assert_array_equal(parse_numbers("\n".join(fields).encode(), 1, ",")[:, 0], list(map(float, fields)))


@quick
@given(st.lists(st.lists(st.text("0123456789.eE+-_ xNA", max_size=5), min_size=1, max_size=4), min_size=1))
def test_any_text_is_read_as_python_reads_it_or_refused(rows):
    text = "".join(",".join(row) + "\n" for row in rows).encode()
    values = [[read_number(field) for field in row[:2]] for row in rows]
    wrong = [len(row) < 2 or any(row[2:]) or None in read for row, read in zip(rows, values, strict=True)]
    if any(wrong):
        with pytest.raises(BadLine) as refusal:
            parse_numbers(text, 2, ",")
        assert refusal.value.row == wrong.index(True)
    else:
        assert_array_equal(parse_numbers(text, 2, ","), values)


@pytest.mark.parametrize("field", ["1e", "1e+", "-", ".", "1.2.3", "1-2", "0x10", "1_0", "12abc", "TRUE"])
def test_nothing_is_read_in_part(field):
    with pytest.raises(BadLine) as refusal:
        parse_numbers(f"1,2\n3,{field}\n".encode(), 2, ",")
    assert (refusal.value.row, refusal.value.column) == (1, 1)


def test_missing_and_infinite_values():
    values = parse_numbers(b',NA,nan,#N/A,Inf,-inf,"2",+.5\n', 8, ",")
    assert_array_equal(values, [[np.nan] * 4 + [np.inf, -np.inf, 2, 0.5]])


def test_spaces_run_together_and_blank_lines_are_counted():
    assert_array_equal(parse_numbers(b" 1  2 \r\n\n3\t4", 2, " "), [[1, 2], [3, 4]])
    with pytest.raises(BadLine) as refusal:
        parse_numbers(b"1 2\n\n3 x\n", 2, " ")
    assert refusal.value.row == 2


def test_long_numbers_round_as_python_rounds_them_even_at_ties():
    rng = np.random.default_rng(0)
    values = rng.normal(size=20_000) * 10.0 ** rng.integers(-6, 19, 20_000)
    fields = [form % value for form in ("%r", "%.17e", "%.18e", "%.16g") for value in values.tolist()]
    for whole in rng.integers(2**52, 2**53, 2000).tolist():  # halfway between two floats, and either side
        fields += [f"{whole}.5", f"{whole}.499", f"{whole}.501", f"{2 * whole + 1}", f"{2 * whole + 1}.00"]
    found = parse_numbers("\n".join(fields).encode(), 1, ",")
    assert found.ravel().tolist() == list(map(float, fields))


@quick
@given(
    st.lists(st.lists(st.sampled_from(["", "0", "1", "07", "9", "16777217", "1.5", "9" * 30]), max_size=4))
)
def test_the_quick_way_with_counts_reads_only_what_is_plain(rows):
    rows = [["2", "3", "16777216"], *rows]
    found = parse_counts("".join(" ".join(row) + "\n" for row in rows).encode(), (9, 7))
    allowed = [("1", "2", "07", "9"), ("1", "3", "07"), ("0", "1", "07", "9", "16777216")]
    if all(len(row) == 3 and all(map(tuple.__contains__, allowed, row, strict=True)) for row in rows):
        assert_array_equal(np.transpose(found), np.array(rows, float) - [1, 1, 0])
    else:
        assert found is None
