"""What the runtime knows of an operator: its signature, its rules and its history."""
