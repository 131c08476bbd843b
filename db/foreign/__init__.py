"""What is at a location that holds no checkpoint of ours. A load of a sealed db never asks."""
