"""Many fits of one family: along a path, in folds, and without each row."""
