"""What is believed, its trace, and the log density of one section."""
