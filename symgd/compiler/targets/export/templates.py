"""The few helpers that are no formula of the table. NAME stands for the name that each is given."""

C = {
    "clip": """\
/* Keeps an index inside its array, as a branch that is not taken may still be computed. */
static ptrdiff_t NAME(double index, ptrdiff_t length)
{
    return index >= length ? length - 1 : index > 0.0 ? (ptrdiff_t)index : 0;
}""",
    "factorise": """\
/* Gauss-Jordan elimination of a, in place. det receives the determinant and log|determinant|.
 * A zero pivot is taken as tiny: the adjugate is a polynomial, so it is then still right.
 */
static void NAME(double *a, double *inverse, double *adjugate, double *det, ptrdiff_t n)
{
    double product = 1.0, logarithm = 0.0;
    int singular = 0;
    for (ptrdiff_t i = 0; i < n * n; i++) {
        inverse[i] = i % (n + 1) == 0;
    }
    for (ptrdiff_t k = 0; k < n; k++) {
        ptrdiff_t best = k;
        for (ptrdiff_t i = k + 1; i < n; i++) {
            best = fabs(a[i * n + k]) > fabs(a[best * n + k]) ? i : best;
        }
        double pivot = a[best * n + k];
        logarithm += log(fabs(pivot));
        if (pivot == 0.0) {
            pivot = a[best * n + k] = 0x1p-300;
            singular = 1;
        }
        product *= best == k ? pivot : -pivot;
        for (ptrdiff_t j = 0; j < n; j++) {
            const double left = a[best * n + j], right = inverse[best * n + j];
            a[best * n + j] = a[k * n + j];
            inverse[best * n + j] = inverse[k * n + j];
            a[k * n + j] = left / pivot;
            inverse[k * n + j] = right / pivot;
        }
        for (ptrdiff_t i = 0; i < n; i++) {
            const double factor = a[i * n + k];
            for (ptrdiff_t j = 0; j < n && i != k; j++) {
                a[i * n + j] -= factor * a[k * n + j];
                inverse[i * n + j] -= factor * inverse[k * n + j];
            }
        }
    }
    for (ptrdiff_t i = 0; i < n * n; i++) {
        adjugate[i] = product * inverse[i];
        inverse[i] = singular ? NAN : inverse[i];
    }
    det[0] = singular ? 0.0 : product;
    det[1] = logarithm;
}""",
}

NUMBA = {
    "clip": '''\
def NAME(index, length):
    """Keep an index inside its array, as a branch that is not taken may still be computed."""
    return length - 1 if index >= length else int(index) if index > 0 else 0''',
    "factorise": '''\
def NAME(a, inverse, adjugate, det, n):
    """Gauss-Jordan elimination of a, in place. det receives the determinant and log|determinant|.

    A zero pivot is taken as tiny: the adjugate is a polynomial, so it is then still right.
    """
    product, logarithm, singular = 1.0, 0.0, False
    for i in range(n):
        for j in range(n):
            inverse[i, j] = i == j
    for k in range(n):
        best = k
        for i in range(k + 1, n):
            best = i if abs(a[i, k]) > abs(a[best, k]) else best
        logarithm += np.log(abs(a[best, k]))
        if a[best, k] == 0.0:
            a[best, k], singular = 2.0**-300, True
        pivot = a[best, k]
        product *= pivot if best == k else -pivot
        for j in range(n):
            a[best, j], a[k, j] = a[k, j], a[best, j] / pivot
            inverse[best, j], inverse[k, j] = inverse[k, j], inverse[best, j] / pivot
        for i in range(n):
            if i != k:
                factor = a[i, k]
                for j in range(n):
                    a[i, j] -= factor * a[k, j]
                    inverse[i, j] -= factor * inverse[k, j]
    for i in range(n):
        for j in range(n):
            adjugate[i, j] = product * inverse[i, j]
            inverse[i, j] = np.nan if singular else inverse[i, j]
    det[0], det[1] = 0.0 if singular else product, logarithm''',
}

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
    "adjugate": '''\
def NAME(a):
    """The adjugate of each matrix in a stack, singular or not."""
    finite = np.isfinite(a).all(axis=(-2, -1), keepdims=True)
    u, s, vt = np.linalg.svd(np.where(finite, a, 0.0))
    others = np.where(np.eye(a.shape[-1], dtype=bool), 1.0, s[..., None, :]).prod(axis=-1)
    signed = others * np.sign(np.linalg.det(u @ vt))[..., None]
    return np.where(finite, np.einsum("...ki,...k,...jk->...ij", vt, signed, u), np.nan)''',
    "lambertw": '''\
def NAME(x, branch):
    """Lambert's W where it is real, and NaN elsewhere."""
    w = special.lambertw(x, np.asarray(branch).astype(int), 1e-15)
    return np.where(w.imag == 0.0, w.real, np.nan)''',
}
