"""Text for a terminal, which the command line and the demo share."""
