"""Adapters for agent frameworks, MCP and Mem0. Each adapter's module needs the extra of its own name."""

from forebay.integrations.run import remember

__all__ = ["remember"]
