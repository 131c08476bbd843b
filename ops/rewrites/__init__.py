"""The passes that make a trained net faster without changing what it computes."""
