"""Binds nets and plans to a workspace, and runs them."""
