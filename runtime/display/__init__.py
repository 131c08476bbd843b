"""Nets and workspaces as graphs and tables."""
