"""The rows for attention, conv2d and linear."""
