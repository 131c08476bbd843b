"""What a `Net` is built with, and what is worked out from one without running it."""
