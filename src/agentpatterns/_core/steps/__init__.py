"""Running what a user gave as a step, and holding what it did until the pattern commits it."""
