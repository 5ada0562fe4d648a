"""Measures labelled suites for the fit, and cross-validates it."""
