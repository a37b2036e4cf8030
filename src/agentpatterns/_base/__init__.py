"""What every layer uses: errors, outcomes, bounds, flows, the scope and the stored names."""
