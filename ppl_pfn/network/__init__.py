"""From evaluations of the program to tokens, and through the transformer to a predictive."""
