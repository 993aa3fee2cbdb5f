"""What no training program contains, so that generalisation can be measured."""

FUNCTIONS = frozenset({"cos", "log1p", "normal_cdf"})
DISTRIBUTIONS = frozenset({"Gumbel", "Weibull"})
STRUCTURES = frozenset(
    {
        "curve_product",  # one nonlinear curve as the amplitude of another
        "group_scales",  # a noise scale for each level of a category
        "recurrence",  # a nonlinear map iterated in a loop
    }
)
HELD_OUT = FUNCTIONS | DISTRIBUTIONS | STRUCTURES
