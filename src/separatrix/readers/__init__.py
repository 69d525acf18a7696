"""Tables, svmlight files and the bundled examples."""
