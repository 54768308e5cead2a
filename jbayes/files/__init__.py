"""Tables from files as agencies export them, and tables back into files."""
