"""The deterioration processes, and the forecast that a network makes of them."""
