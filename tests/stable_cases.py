"""For each rule, formulas that need it, and the range of each name over which they must hold."""

from typing import NamedTuple

SCORE, WIDE, TAIL = (-1000, 1000), (-400, 400), (-30, 30)
UNIT, SCALE, LARGE, ANY = (0.001, 0.999), (0.1, 10), (0.01, 2000), (-5, 5)
HUGE, FAR = (0.1, 1e13), (1e10, 1e10 + 50)
COUNT = range(1000)
CDF = "(1 + erf({}/sqrt(2)))/2"
PDF = "exp(-(({} - {})/{})**2/2)/({}*sqrt(2*pi))"


class Case(NamedTuple):
    """`rule` begins the identity. A name with a `range` is whole, and is data.

    `floor` is the absolute error allowed where the value is a sum of terms that can cancel to 0.
    """

    rule: str
    text: str
    spans: dict
    floor: float


def case(rule, text, floor=0, **spans):
    return Case(rule, text, spans, floor)


def normal(x, mean, sigma):
    return PDF.format(x, mean, sigma, sigma)


CASES = [
    # Exponentials.
    case("sqrt(u)**2", "sqrt(x)**2*x", x=LARGE),
    case("exp(u)**k", "exp(x)**k", x=SCORE, k=(-0.5, 0.5)),
    case("exp(a)*exp(b)", "exp(x + a)*exp(x + b)/exp(2*x)*(1 + x**2)", x=SCORE, a=ANY, b=ANY),
    case("c*exp(u)", "a*exp(-(t - 1900.0)/2)*10**50", a=ANY, t=(1000, 3000)),
    case("exp(u) + exp(-u)", "log((exp(x) + exp(-x))/2)", x=SCORE),
    # The logistic family.
    case("1/(c + d*exp(u))", "1 - 10**(c - x)/(1 + 10**(c - x))", c=ANY, x=WIDE),
    case("sigmoid(u)**k", "(1 - 1/(1 + exp(-s)))**k", s=SCORE, k=(0.01, 3)),
    case("1/(c + d*exp(u))", "a/(c + d*exp(-u))", a=ANY, c=SCALE, d=SCALE, u=SCORE),
    case("exp(a)/(c*exp(a)", "exp(a)/(exp(a) + 2*exp(b))", a=WIDE, b=WIDE),
    case("exp(u)*logistic", "exp(-s)/(1 + exp(-s))**2", s=SCORE),
    case("logistic(c, d, u) =", "3/(2 + 5*exp(1.5 - s))", s=SCORE),
    case("1/(exp(u) - 1)", "x**3/(exp(x) - 1)", x=(0.01, 1000)),
    case("(1 + exp(u))**k", "(1 + exp(u))**-k", u=SCORE, k=(0.01, 0.5)),
    case("max(a, b)", "Max(s, 0) - s*y + log(1 + exp(-Abs(s)))", s=SCORE, y=UNIT),
    case("max(a, b)", "Max(a, b) + log(1 + exp(-Abs(a - b)))", a=SCORE, b=SCORE),
    # Complements.
    case("1 - sigmoid", "1 - exp(s)/(1 + exp(s))", s=SCORE),
    case("2*sigmoid", "2/(1 + exp(-s)) - 1", s=SCORE),
    case("1 - logistic", "1 - 1/(1 + d*exp(s))", s=SCORE, d=SCALE),
    case("1 + tanh", "log((1 + tanh(s/2))/2)", s=SCORE),
    case("1 - tanh(u) ", "1 - tanh(s)", s=WIDE),
    case("1 - tanh(u)**2", "log(1 - tanh(s)**2)", s=WIDE),
    case("1 + erf", CDF.format("z"), z=TAIL),
    case("1 - erf(", "log(1 - erf(z))", z=TAIL),
    case("2 - erfc", "log(1 - erfc(z/sqrt(2))/2)", z=(-40, 40)),
    case("1 - erfc", "1 - erfc(z)", z=TAIL),
    case("exp(u) - 1", "a*(1 - exp(-x))", a=ANY, x=(-100, 1000)),
    case("1 + expm1", "(exp(x) - 1) + 1", x=WIDE),
    case("1 - cos", "1 - cos(x)", x=(-1, 1)),
    case("cosh(u) - 1", "cosh(x) - 1", x=WIDE),
    case("sqrt(1 + u)", "sqrt(1 + r**2) - 1", r=(-100, 100)),
    case("(1 + u)**k", "1 - (1 - p)**n", p=(1e-12, 0.999), n=(0.5, 100)),
    case(
        "1 - (p if c",
        "1 - Piecewise((1/(1 + exp(-s)), y > 0), (1 - 1/(1 + exp(-s)), True))",
        s=SCORE,
        y=range(2),
    ),
    case("1 - w*sigmoid", "1 - w/(1 + exp(-a)) - (1 - w)/(1 + exp(-b))", w=UNIT, a=WIDE, b=WIDE),
    # Differences of near values.
    case("loggamma(a + d)", "loggamma(a + d) - loggamma(a)", 1e-15, a=HUGE, d=SCALE),
    case("log(exp(a) + exp(b)) - a", "log(exp(a) + exp(b) + exp(c)) - c", a=FAR, b=FAR, c=FAR),
    case("(a + d)*b", "1/r - 1/(r + h)", r=HUGE, h=SCALE),
    case("sqrt(a**2 + d)", "sqrt(x**2 + c) - x", x=(-1e12, 1e12), c=SCALE),
    case("f(a + d)", "log(x + d) - log(x)", x=HUGE, d=SCALE),
    case("(m + log(s))", "log(exp(a) + exp(b)) - c", 1e-15, a=FAR, b=FAR, c=FAR),
    case("F(a) - F(b)", "erf(a) - erf(b)", a=(-25, 25), b=(-25, 25)),
    # Logarithms.
    case("log(1 - exp(u))", "log(1 - exp(-exp(s)))", s=(-1000, 20)),
    case("log(a/(a + b))", "r*log(r/(r + m))", r=(0.1, 1e12), m=SCALE),
    case("x*log(y)", "k*log(m) - m", k=COUNT, m=LARGE),
    case("log(1 + exp(u))", "log(1 + exp(s))", s=SCORE),
    case("log(1 + exp(u))", "log(1 + exp(a) + exp(b))", a=SCORE, b=SCORE),
    case(
        "log(sigmoid(u))",
        "-y*log(1/(1 + exp(-s))) - (1 - y)*log(1 - 1/(1 + exp(-s)))",
        s=SCORE,
        y=range(2),
    ),
    case("log(1 - exp(u))", "log(1 - exp(-x))", x=(1e-12, 1000)),
    case("log(1 - exp(u))", "log(exp(x) - 1)", x=(1e-12, 1000)),
    case("log(1 + d*exp(u))", "log(1 + d*exp(u))", d=SCALE, u=SCORE),
    case("log(erfc(u))", "log(erfc(u))", u=(-20, 100)),
    case("log(sum(w*exp(u)))", "log(exp(a) + exp(b) + exp(c))", 1e-15, a=SCORE, b=SCORE, c=SCORE),
    case("log(sum(w*exp(u)))", "log(1 - q + q*exp(-m))", 1e-15, q=UNIT, m=SCORE),
    case(
        "log(sum(w*exp(u)))",
        f"log(q*{normal('x', 0, 's')} + (1 - q)*{normal('x', 3, 1)})",
        q=UNIT,
        x=(-100, 100),
        s=SCALE,
    ),
    case("log(sum(w*exp(u)))", "log(1/(1 + exp(s - 2)) - 1/(1 + exp(s - 1)))", s=SCORE),
    case("log(sum(w*exp(u)))", f"log({CDF.format('(1 - z)')} - {CDF.format('(-z)')})", z=(-40, 40)),
    case("log(a*b**k", "log(cosh(x))", x=SCORE),
    case("log(a*b**k", "log(sinh(x))", x=(1e-9, 1000)),
    case("log(a*b**k", "log(log(1 + exp(x)))", x=SCORE),
    case("log(a*b**k", f"log({normal('x', 'm', 's')})", x=SCORE, m=ANY, s=SCALE),
    case("log(a*b**k", "log(m**k*exp(-m)/factorial(k))", m=LARGE, k=COUNT),
    case("log(a*b**k", "log(binomial(1000, k)*p**k*(1 - p)**(1000 - k))", p=UNIT, k=COUNT),
    case("log(a*b**k", "log(b**a*x**(a - 1)*exp(-b*x)/gamma(a))", a=LARGE, b=SCALE, x=LARGE),
    case("log(a*b**k", "log(x**(a - 1)*(1 - x)**(b - 1)/beta(a, b))", a=LARGE, b=LARGE, x=UNIT),
    case(
        "log(a*b**k",
        "log(gamma((n + 1)/2)/(sqrt(n*pi)*gamma(n/2))*(1 + x**2/n)**(-(n + 1)/2))",
        n=(0.5, 500),
        x=SCORE,
    ),
    case("log(a*b**k", "log(k/c*(x/c)**(k - 1)*exp(-(x/c)**k))", k=SCALE, c=SCALE, x=LARGE),
    case(
        "log(a*b**k",
        "log(1/a/(1/a + exp(s)))/a + y*log(exp(s)/(1/a + exp(s)))",
        a=(0.001, 10),
        s=SCORE,
        y=COUNT,
    ),
    case(
        "log(a*b**k",
        f"log(Piecewise(({CDF.format('(-m/s)')}, y <= 0), ({normal('y', 'm', 's')}, True)))",
        m=TAIL,
        s=(0.7, 10),
        y=range(3),
    ),
    case("log(1 + u)", "log(1 + x**2)", x=SCORE),
    # Quotients and norms.
    case("exp(a)/sum", "exp(a)/(exp(a) + exp(b) + exp(b + 1))", a=(795, 805), b=(795, 805)),
    case("exp(u**2)*erfc", "exp(x**2)*erfc(x)", x=(-20, 1000)),
    case("exp(u**2)*erfc", f"{normal('x', 1, 2)}/({CDF.format('(x - 1)/2')})", x=(-80, 60)),
    case("exp(a)*erfc(u)", "exp(1 - 2*x)*erfc(1 - x)", x=(-25, 300)),
    case("gamma(a)*b**k", "beta(a, b)", a=(0.1, 400), b=(0.1, 400)),
    case("gamma(a)*b**k", "binomial(1000, k)*p**k*(1 - p)**(1000 - k)", p=UNIT, k=COUNT),
    case("exp(a)/sum", "1/(1 + exp(a) + exp(b))", a=SCORE, b=SCORE),
    case("sinh(u)/cosh(u)", "(exp(x) - exp(-x))/(exp(x) + exp(-x))", x=SCORE),
    case("1/cosh(u)**2", "1/cosh(x)**2", x=SCORE),
    case("f(u)/g(c*u)", "sinh(x)/cosh(2*x)", x=SCORE),
    case("f(u)/g(c*u)", "1/cosh(x)", x=SCORE),
    case("sqrt(a**2 + b**2)", "sqrt(x**2 + 2*y**2)", x=SCORE, y=(1e-9, 1)),
    case("sqrt(sum(u**2))", "sqrt(x**2 + 2*y**2 + (z/3)**2)", x=SCORE, y=ANY, z=(1e-9, 1)),
    # Range.
    case("gamma(a)*gammainc", "log(uppergamma(2.5, x)/gamma(2.5))", x=LARGE),
    case("gamma(a)*gammaincc", "uppergamma(k - 2.5, x)", k=range(5), x=SCALE),
    case("1 - gammainc", "1 - lowergamma(3, x)/gamma(3)", x=(0.01, 500)),
    case("gammainc(a, x) -", "lowergamma(3, x + 1) - lowergamma(3, x)", x=(0.01, 500)),
    case("1 - a**j/", "1 - x**40/(2**40 + x**40)", x=LARGE),
    case("a**j + b**k", "x**n/(2**n + x**n)", x=LARGE, n=(0.5, 150)),
    case("a**j/max", "x**200/(1 + x**200)", x=(0.1, 100)),
    case("log(a**j", "log(1 + x**100)", x=(-2000, 2000)),
    case("f(u)*exp(a)", "besseli(1, x)*exp(-x)", x=LARGE),
    case("LambertW(exp", "LambertW(exp(x))", x=(-500, 2000)),
    case("(a*exp(u))**k", "sqrt(a*exp(-x**2))", a=SCALE, x=(-35, 35)),
    case("a**j*exp(u)", "x**k*exp(-x)", x=LARGE, k=(0.5, 120)),
    case("c*f(u)", "10**25*x**3/(exp(x) - 1)", x=(0.01, 740)),
]
