"""Hidden states: the lagged names that the columns do not determine, which a filter integrates out.

A row is cut at its *predictors*, the values through which the states reach the columns. The part above the cut is the
transition, and the part below is the observation. In the program that the likelihood is derived from, each predictor is
a hidden draw from its distribution given the earlier rows.

| op | args | value |
| --- | --- | --- |
| `state` | | a predictor, in the observation; the filter supplies it |
| `state_history` | | the filter of the `StateModel` in `attr`, for the present rows |
| `filter_states` | `state_history`, latents | the parameters of the predictors' distribution given the earlier rows |
| `filter_rows` | likewise | log p(row given the earlier rows), as the filter computes it; not for the Kalman filter |
"""
