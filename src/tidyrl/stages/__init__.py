"""The entry point that stored records name. Its path is part of their format."""
