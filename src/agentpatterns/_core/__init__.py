"""What makes a graph a good neighbour: state, steps, outcomes and bounds."""
