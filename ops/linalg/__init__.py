"""Products of matrices, and the one contraction kernel behind them and behind convolutions."""
