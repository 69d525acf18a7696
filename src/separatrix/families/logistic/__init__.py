"""Logistic and softmax regression, with Firth's fit and the limit under separation."""
