"""Races every operator against PyTorch, on shapes that are drawn from a seed."""
