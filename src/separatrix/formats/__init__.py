"""Model files: native, LIBSVM, LIBLINEAR and ONNX."""
