"""Whole models, exported from PyTorch."""
