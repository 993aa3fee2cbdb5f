"""Three tests of the answers on a user's own problem."""
