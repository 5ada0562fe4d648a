"""Fits the relevance model to what requests turned out to need."""
