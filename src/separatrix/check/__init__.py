"""The checker. It takes a claim and the raw rows, and shares no formula with the solvers."""
