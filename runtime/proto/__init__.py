"""Protobuf classes for nets and plans."""
