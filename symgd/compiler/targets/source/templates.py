"""The few helpers that are no formula of the table. NAME stands for the name that each is given."""

C = {
    "clip": """\
/* Keeps an index inside its array, as a branch that is not taken may still be computed. */
static ptrdiff_t NAME(double index, ptrdiff_t length)
{
    return index >= length ? length - 1 : index > 0.0 ? (ptrdiff_t)index : 0;
}""",
    "rank": """\
static int NAME_order(const void *left, const void *right)
{
    const double a = *(const double *)left, b = *(const double *)right;
    return isnan(a) || isnan(b) ? !isnan(b) - !isnan(a) : (a > b) - (a < b);
}

/* Replaces each key by its rank among the distinct ones. */
static void NAME(double *keys, double *sorted, ptrdiff_t length)
{
    size_t distinct = 0;
    for (ptrdiff_t i = 0; i < length; i++) sorted[i] = keys[i];
    qsort(sorted, (size_t)length, sizeof(double), NAME_order);
    for (ptrdiff_t i = 0; i < length; i++) {
        if (!i || NAME_order(&sorted[distinct - 1], &sorted[i])) sorted[distinct++] = sorted[i];
    }
    for (ptrdiff_t i = 0; i < length; i++) {
        const double *found = bsearch(&keys[i], sorted, distinct, sizeof(double), NAME_order);
        keys[i] = (double)(found - sorted);
    }
}""",
}

NUMBA = {
    "clip": '''\
def NAME(index, length):
    """Keep an index inside its array, as a branch that is not taken may still be computed."""
    return length - 1 if index >= length else int(index) if index > 0 else 0''',
    "rank": '''\
def NAME(keys, room, length):
    """Replace each key by its rank among the distinct ones."""
    room[:], rank = keys, 0
    order = np.argsort(room)
    for i in range(length):
        rank += i > 0 and room[order[i]] != room[order[i - 1]]
        keys[order[i]] = rank''',
}

_OTHERS = """\
    w = np.where(np.eye(a.shape[-1], dtype=bool), 1.0, s[..., None, :]).prod(axis=-1)
    w *= np.sign(np.linalg.det(u @ vt))[..., None]
"""
_LIFTED = """\
    place, least = np.arange(a.shape[-1])[::-1], np.where(s[..., :1] > 0.0, s[..., :1], 1.0)
    s = np.where(place == 1, np.maximum(s, 2.0**-200 * least), s)  # the stand-in cancels out
"""


def _by_singular_values(summary: str, weights: str) -> str:
    return f'''\
def NAME(a):
    """{summary}"""
    finite = np.isfinite(a).all(axis=(-2, -1), keepdims=True)
    u, s, vt = np.linalg.svd(np.where(finite, a, 0.0))
{weights}\
    return np.where(finite, np.einsum("...ki,...k,...jk->...ij", vt, w, u), np.nan)'''


NUMPY = {
    "clip": '''\
def NAME(index, length):
    """Keep indices inside their array, as a branch that is not taken is still computed."""
    return np.clip(np.nan_to_num(index), 0, length - 1).astype(np.intp)''',
    "inverse": '''\
def NAME(a):
    """The inverse of each matrix in a stack, or NaN where there is none."""
    singular = ~np.isfinite(np.linalg.slogdet(a)[1])[..., None, None]
    return np.where(singular, np.nan, np.linalg.inv(np.where(singular, np.eye(a.shape[-1]), a)))''',
    "adjugate": _by_singular_values(
        "The adjugate of each matrix in a stack, singular or not.", _OTHERS
    ),
    "leading_inverse": _by_singular_values(
        "The inverse of each matrix in a stack, without its smallest singular value's part.",
        _LIFTED + "    w = np.where((place > 0) & (s > 0.0), 1.0 / s, 0.0)\n",
    ),
    "half_adjugate": _by_singular_values(
        "The adjugate, with all but the smallest singular value's part halved.",
        _LIFTED + _OTHERS + "    w /= np.where(place > 0, 2.0, 1.0)\n",
    ),
    "lambertw": '''\
def NAME(x, branch):
    """Lambert's W where it is real, and NaN elsewhere."""
    w = special.lambertw(x, np.asarray(branch).astype(int), 1e-15)
    return np.where(w.imag == 0.0, w.real, np.nan)''',
}
