"""Lines of delimited numbers turned into an array: exactly, strictly, and off the GIL.

The usual readers will not do. They take `1.7` or `1e+05` for 1 under an integer header, ignore what follows
a number, or round the last digit. Here a kernel reads each number of up to 18 digits that it is sure to
round rightly, and leaves the rest to Python's `float`.
"""

from contextlib import suppress
from functools import cache
from itertools import takewhile
from typing import Any

import numpy as np

from wsvd_cli.engine.jit import helper, intrinsic, kernel
from wsvd_cli.engine.source import Array

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "filtered", "n. def.", "#num!"})

_EXACT = 2**53
_EXACT_COUNT = 2**24
_TOO_LONG = 9 * 10**18
_POWERS = np.array([float(10**exponent) for exponent in range(23)])  # all that a float64 holds exactly
_TAB, _NEWLINE, _RETURN, _SPACE, _QUOTE, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _E = b'\t\n\r "+-.09e'


class BadLine(Exception):
    """Line `row` of the text, from 0, has too few or too many fields, or no number in field `column`."""

    def __init__(self, row: int, column: int | None = None) -> None:
        self.row, self.column = row, column


def read_number(field: str) -> float | None:
    """The value of a field, NaN if it is marked as missing, or None if it is not a number."""
    field = field.strip().strip('"').strip().replace("−", "-")
    if field.lower() in MISSING:
        return np.nan
    try:
        return None if "_" in field else float(field)
    except ValueError:
        return None


def parse_numbers(text: bytes, width: int, separator: str) -> Array:
    """A float64 row for each line of `text`. Raises BadLine.

    Empty fields past `width` are ignored. With a space as the separator, so are blank lines.
    """
    if not text.endswith(b"\n"):
        text += b"\n"  # which ends every loop of the kernel
    values = np.empty(len(text))  # every field takes a byte; pages left untouched cost nothing
    hard_text, hard_at = np.empty(len(text), np.uint8), np.empty(len(text), np.int64)
    filled, n_hard, hard_bytes, stopped = _scan(
        np.frombuffer(text, np.uint8), ord(separator), width, _POWERS, values, hard_text, hard_at
    )
    hard = _read_hard(hard_text[:hard_bytes].tobytes())
    if len(hard) < n_hard:
        row, column = divmod(int(hard_at[len(hard)]), width)
        raise BadLine(line_of_row(text, row) if separator == " " else row, column)
    if stopped < len(text):
        raise BadLine(text.count(b"\n", 0, stopped))
    values[hard_at[:n_hard]] = hard
    return values[:filled].reshape(-1, width)


def parse_counts(text: bytes, shape: tuple[int, int]) -> tuple[Array, Array, Array] | None:
    """Rows and columns, from 0, and float32 values, if every line is three whole numbers that fit those."""
    if not text.endswith(b"\n"):
        return None
    most = len(text) // len(b"1 1 1\n") + 1
    rows, columns, values = np.empty(most, np.int32), np.empty(most, np.int32), np.empty(most, np.float32)
    filled = _scan_counts(np.frombuffer(text, np.uint8), shape[0], shape[1], rows, columns, values)
    return (rows[:filled].copy(), columns[:filled].copy(), values[:filled].copy()) if filled >= 0 else None


def line_of_row(text: bytes, row: int) -> int:
    """Which line, from 0, gave that row, when blank lines gave none."""
    return [number for number, line in enumerate(text.split(b"\n")) if line.strip(b" \t\r")][row]


def _read_hard(lines: bytes) -> list[float]:
    """The number on each line, up to the first that holds none."""
    fields = lines.split(b"\n")[:-1]
    if b"_" not in lines:
        with suppress(ValueError):
            return list(map(float, fields))
    read = cache(lambda field: read_number(field.decode(errors="replace")))
    return list(takewhile(lambda value: value is not None, map(read, fields)))  # type: ignore[arg-type]


@kernel
def _scan(
    text: Array, separator: int, width: int, powers: Array, values: Array, hard_text: Array, hard_at: Array
) -> tuple[int, int, int, int]:
    """Fill `values`, and copy each field that is left over to a line of `hard_text`.

    Returns the numbers of values, of fields left over and of their bytes, and where the scan stopped.
    """
    at = filled = column = n_hard = hard_bytes = 0
    spaced = separator == _SPACE
    while at < len(text):
        while column < width and _ZERO <= _byte(text, at) <= _NINE and _byte(text, at + 1) == separator:
            values[np.uint64(filled)] = _byte(text, at) - _ZERO  # one digit: most of a count table
            at, filled, column = at + 2, filled + 1, column + 1
        while spaced and _is_blank(_byte(text, at)):
            at += 1
        start = at
        value, at = _plain_number(text, at, powers)
        if value != value or not _ends_field(_byte(text, at), separator):
            value, at = np.nan, _field_end(text, start, separator)
            if at > start and column < width:
                for source in range(start, at):
                    hard_text[hard_bytes] = text[source]
                    hard_bytes += 1
                hard_text[hard_bytes], hard_at[n_hard] = _NEWLINE, filled
                hard_bytes, n_hard = hard_bytes + 1, n_hard + 1
        if column >= width:
            if at > start:
                return filled, n_hard, hard_bytes, at
        elif at > start or not spaced:
            values[np.uint64(filled)] = value
            filled, column = filled + 1, column + 1
        if _byte(text, at) == _NEWLINE:
            if 0 < column < width:
                return filled, n_hard, hard_bytes, at
            column = 0
        at += 1
    return filled, n_hard, hard_bytes, at


@kernel
def _scan_counts(text: Array, n_rows: int, n_columns: int, rows: Array, columns: Array, values: Array) -> int:
    """The number of lines read, or -1 at the first that is not plain."""
    at = filled = 0
    while at < len(text):
        row, at = _digits(text, at, 0)
        if _byte(text, at) != _SPACE or not 1 <= row <= n_rows:
            return -1
        column, start = _digits(text, at + 1, 0)
        if _byte(text, start) != _SPACE or not 1 <= column <= n_columns:
            return -1
        value, at = _digits(text, start + 1, 0)
        if _byte(text, at) != _NEWLINE or at == start + 1 or value > _EXACT_COUNT:
            return -1
        place = np.uint64(filled)
        rows[place], columns[place], values[place] = row - 1, column - 1, value
        at, filled = at + 1, filled + 1
    return filled


@helper
def _plain_number(text: Array, start: int, powers: Array) -> tuple[float, int]:
    """The number at `start`, NaN if there is none or it would be inexact, and where it ends."""
    sign = -1.0 if _byte(text, start) == _MINUS else 1.0
    first = start + (sign < 0)
    digits, at = _digits(text, first, 0)
    if at == first:
        return np.nan, at
    exponent = 0
    if _byte(text, at) == _POINT:
        digits, end = _digits(text, at + 1, digits)
        exponent, at = at + 1 - end, end
    if _byte(text, at) | 32 == _E:
        mark = _byte(text, at + 1)
        first = at + 1 + ((mark == _MINUS) | (mark == _PLUS))
        power, at = _digits(text, first, 0)
        if at == first:
            return np.nan, at
        exponent += -power if mark == _MINUS else power
    if digits >= (_TOO_LONG if exponent <= 0 else _EXACT) or abs(exponent) >= len(powers):
        return np.nan, at
    if digits >= _EXACT:
        return sign * _long_quotient(digits, powers[-exponent]), at
    return sign * (digits / powers[-exponent] if exponent < 0 else digits * powers[exponent]), at


@intrinsic
def _fused(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a · b + c, rounded once."""
    return a(a, b, c), lambda context, builder, signature, args: builder.fma(*args)


@helper
def _long_quotient(digits: int, power: float) -> float:
    """digits / power, corrected by its remainder; NaN if that is too near a tie to say how it rounds."""
    rounded = float(digits)
    quotient = rounded / power
    correction = (_fused(-quotient, power, rounded) + (digits - int(rounded))) / power
    one_side, other_side = _fused(correction, 1 - 1e-9, quotient), _fused(correction, 1 + 1e-9, quotient)
    return one_side if one_side == other_side else np.nan


@helper
def _digits(text: Array, at: int, number: int) -> tuple[int, int]:
    while _ZERO <= _byte(text, at) <= _NINE:
        number = 10 * min(number, _TOO_LONG // 10) + _byte(text, at) - _ZERO
        at += 1
    return number, at


@helper
def _field_end(text: Array, at: int, separator: int) -> int:
    in_quotes = False
    while _byte(text, at) != _NEWLINE and (in_quotes or not _ends_field(_byte(text, at), separator)):
        in_quotes ^= _byte(text, at) == _QUOTE
        at += 1
    return at


@helper
def _ends_field(byte: int, separator: int) -> bool:
    return (byte == separator) | (byte == _NEWLINE) | ((separator == _SPACE) & _is_blank(byte))


@helper
def _is_blank(byte: int) -> bool:
    return (byte == _SPACE) | (byte == _TAB) | (byte == _RETURN)


@helper
def _byte(text: Array, at: int) -> int:
    """An unsigned index spares numba's test for a negative one."""
    return np.int64(text[np.uint64(at)])  # type: ignore[return-value]
