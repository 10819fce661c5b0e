"""Text to the instruction model. No Lark type leaves this package."""
