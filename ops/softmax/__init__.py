"""Softmax and its kin, alone and fused with the cross entropy."""
