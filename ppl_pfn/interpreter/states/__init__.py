"""The filters and smoothers of hidden states, on the graph of a `StateModel`."""
