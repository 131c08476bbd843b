"""The commands that run, pack and describe nets and models."""
