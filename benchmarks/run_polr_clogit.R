# Prints the seconds that polr and clogit take, each with its standard errors.
suppressMessages({library(MASS); library(survival)})
given <- commandArgs(TRUE)
table <- matrix(readBin(given[1], "double", file.size(given[1]) / 8), as.numeric(given[2]))
d <- ncol(table) - 3
X <- table[, seq_len(d)]
grade <- factor(table[, d + 1], ordered = TRUE)
case <- table[, d + 2]
set <- table[, d + 3]
seconds <- function(work) min(replicate(3, system.time(work())[["elapsed"]]))
cat(seconds(function() vcov(polr(grade ~ X, Hess = TRUE))), seconds(function() vcov(clogit(case ~ X + strata(set)))))
