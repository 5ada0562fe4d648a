"""What builds the files that the package ships for scoring, with the suites that only they read."""
