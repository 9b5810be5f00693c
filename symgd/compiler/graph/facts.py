"""What an operation can tell of its sign, and of how it moves with its operand."""

# The least and the greatest that sign(x) can be, wherever x is not NaN.
Sign = tuple[int, int]
ANY_SIGN, NONNEGATIVE, POSITIVE = (-1, 1), (0, 1), (1, 1)
# The sign of a function's slope. That of an even one is the sign of its operand.
RISING, FALLING, EVEN = (0, 1), (-1, 0), None


def sign_of_sum(a: Sign, b: Sign) -> Sign:
    """Terms of one sign keep it, and strictly if one of them does."""
    lows, highs = (a[0], b[0]), (a[1], b[1])
    return -1 if -1 in lows else max(lows), 1 if 1 in highs else min(highs)


def sign_of_product(a: Sign, b: Sign) -> Sign:
    """Also that of a quotient."""
    ends = [x * y for x in a for y in b]
    return min(ends), max(ends)
