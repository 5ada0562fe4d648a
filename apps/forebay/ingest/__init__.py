"""Turns files, transcripts and tool lists into records."""
