"""A linear model as one query, for SQLite, PostgreSQL or DuckDB."""
