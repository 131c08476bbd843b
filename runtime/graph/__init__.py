"""What a `Net` is built with, and what is worked out from its operators without running them."""
