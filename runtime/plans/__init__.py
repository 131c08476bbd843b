"""Caffe2's plans: nets in execution steps that repeat, nest and run side by side."""
