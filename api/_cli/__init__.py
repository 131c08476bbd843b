"""The `blobnet` command. A command is a function, whose signature gives its arguments."""
