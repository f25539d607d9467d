"""Giving a model the weights of a checkpoint or of a published module."""
