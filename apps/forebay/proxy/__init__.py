"""A proxy for the model providers' APIs. It takes a step for each request, and forwards the result."""
