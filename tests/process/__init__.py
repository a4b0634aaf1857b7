"""What only worker processes can do, or can get wrong."""
