"""What makes a user's turn safe to cut short and to carry on."""
