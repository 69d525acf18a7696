"""The tokeniser for svmlight text."""

from libc.math cimport NAN, isnan
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcmp

from separatrix.native.scratch cimport require
from separatrix.native.vectors cimport intp

cdef enum:
    MALFORMED = 1
    TOO_LARGE = 2

cdef double[16] POWERS = [10.0**power for power in range(16)]


cdef inline bint ends_token(uint8_t byte) noexcept nogil:
    return byte <= c" " or byte == c"#"


cdef inline bint is_digit(uint8_t byte) noexcept nogil:
    return c"0" <= byte <= c"9"


cdef inline intp read_number(const uint8_t* text, intp at, double* value) noexcept nogil:
    """Returns the token's end. The value is NaN unless one exact operation rounds it (Clinger)."""
    cdef bint negative = text[at] == c"-"
    cdef uint64_t mantissa = 0
    cdef intp digits = 0, decimals = -1
    at += negative or text[at] == c"+"
    while is_digit(text[at]) or (text[at] == c"." and decimals < 0):
        if text[at] != c".":
            mantissa, digits = mantissa * 10 + (text[at] - c"0"), digits + 1
        decimals += decimals >= 0 or text[at] == c"."
        at += 1
    value[0] = NAN
    if ends_token(text[at]) and 0 < digits <= 15:
        value[0] = (-1.0 if negative else 1.0) * (<int64_t>mantissa / POWERS[max(decimals, 0)])
    while not ends_token(text[at]):
        at += 1
    return at


def tokenize(const uint8_t[::1] raw, int32_t limit, int64_t[::1] lines, int64_t[::1] indptr,
             int32_t[::1] indices, double[::1] values, uint8_t[::1] hard):
    """Parse text that ends in a line feed. A row's label is its first entry, with index -1.

    A number that needs more care becomes NaN, and its text goes to `hard`, one a line.
    Returns the counts of rows, entries and hard bytes; then a fault, its line and its place.
    """
    cdef const uint8_t* text = &raw[0]
    cdef intp size = raw.shape[0], at = 0, rows = 0, entries = 0, spelled = 0, line = 1, token = 0
    cdef intp end, fault = 0
    cdef int64_t index
    cdef bint has_label = False, has_room = True
    require(0 < size <= hard.shape[0] and text[size - 1] == c"\n")
    require(lines.shape[0] == indptr.shape[0] > 0 and indices.shape[0] == values.shape[0])
    with nogil:
        while at < size:
            if text[at] == c"\n" or text[at] == c"\r":
                line += text[at] == c"\n" or text[at + 1] != c"\n"
                has_label, at = False, at + 1
            elif text[at] == c" " or text[at] == c"\t":
                at += 1
            elif text[at] == c"#":
                while text[at] != c"\n" and text[at] != c"\r":
                    at += 1
            elif has_label and text[at] == c"q" and at + 4 < size and memcmp(text + at, b"qid:", 4) == 0:
                while not ends_token(text[at]):
                    at += 1
            else:
                token, index = at, 0 if has_label else -1
                while has_label and is_digit(text[at]):
                    index, at = min(index * 10 + (text[at] - c"0"), <int64_t>limit + 1), at + 1
                if has_label and (at == token or text[at] != c":" or index > limit):
                    fault = TOO_LARGE if at > token and text[at] == c":" else MALFORMED
                    break
                at += has_label
                has_room = entries < values.shape[0] and (has_label or rows + 1 < lines.shape[0])
                if not has_room:
                    break
                if not has_label:
                    lines[rows], indptr[rows], has_label, rows = line, entries, True, rows + 1
                end = read_number(text, at, &values[entries])
                if end == at:
                    fault = MALFORMED
                    break
                if isnan(values[entries]):
                    while at < end:
                        hard[spelled], spelled, at = min(text[at], 126), spelled + 1, at + 1
                    hard[spelled], spelled = c"\n", spelled + 1
                indices[entries], entries, at = index, entries + 1, end
        indptr[rows] = entries
    require(has_room)
    return rows, entries, spelled, fault, line, token
