"""One method a file. A solver sees an objective, never how the rows are stored."""
