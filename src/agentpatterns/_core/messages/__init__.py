"""What a message says, and a history that every provider accepts."""
