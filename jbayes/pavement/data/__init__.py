"""From the rows that a user gave to visits and histories."""
