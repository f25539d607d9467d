"""Running a model's Python on lazy tensors, and its ops on the device."""
