"""One folder a method. A solver sees an objective, never how the rows are stored."""
