"""`python -m blobnet` is the `blobnet` command."""

from blobnet._cli.main import main

main()
