"""Standard errors, intervals and tests for unpenalised logistic fits."""
