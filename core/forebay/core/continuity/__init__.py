"""Continuity: a task's bundle extends its last one. `extend.py` is the way in."""
