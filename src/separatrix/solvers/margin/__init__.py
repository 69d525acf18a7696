"""The linear SVM."""
