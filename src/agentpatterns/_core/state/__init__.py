"""A pattern's keys, and how writes to them are recorded, merged and handed back."""
