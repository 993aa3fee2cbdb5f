"""From a Program, which says how to simulate a row, to the graph of that row's density and CDF.

`likelihood` runs the passes: `gaussian_process` writes the GPs out, `precision` rewrites expressions that would round,
`marginalization` merges conjugate draws,
`inversion` finds the target's distribution, and `simulated` estimates a distribution that cannot be found.

These passes add ops to those of `language.graph`:

| op | args | value |
| --- | --- | --- |
| `observed` | | the value of the target at which the density is taken |
| `rule_weight` | | the log weight of each component in the rule over the sampled hidden draws |
| `log_prob`, `cdf`, `log_cdf`, `log_sf` | value, parameters | of the Family in `attr` |
| `tail_index` | parameters | of the Family in `attr` |
| `snap` | x, mark | `mark` where `x` is within rounding of it, else `x` |
| `mix` | log terms | their logsumexp over the component axis |
| `knots` | values, log weights | the quantiles of a simulator, over the component axis; `attr` is `is_tabulated` |
| `history` | | the earlier rows of a series, as a `Timeline` of the Recursion in `attr` |
| `recurrence` | history, the recursion's parameters | the items of the lagged values that `attr` lists |
| `is_gap` | | whether the row is among the Gaps in `attr` |
| `quantile` | is_gap, noise, parameters | at the gaps, the draw of the Family in `attr` that the noise stands for |
| `anchors` | | the inducing points of a GP |
| `gp_basis` | the kernel's settings, `anchors`, point | the loadings of f(point) on the GP's standard normal latents |
| `kernel` | the kernel's settings, point, point | a GP's correlation |
"""
