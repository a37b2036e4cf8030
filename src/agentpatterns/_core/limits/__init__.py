"""What holds work back: stops, deadlines, and which text the user may see."""
