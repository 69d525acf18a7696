"""How rows are stored, and where they live."""
