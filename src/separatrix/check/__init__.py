"""The checker. It takes a claim and the raw rows, and nothing that searches imports it."""
