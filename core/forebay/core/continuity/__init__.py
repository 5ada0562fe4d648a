"""Builds a task's bundle by extending its last one, so that the provider's prompt cache stays valid.

Start with `extend.py`. A manifest records what the last bundle held. A break is a change to that prefix. The "present"
is the user's latest turn and the newest tool calls with their results. "Data" is whatever enters by relevance.
"""
