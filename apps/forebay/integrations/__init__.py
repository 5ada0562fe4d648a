"""Adapters for agent frameworks, MCP and Mem0. Each adapter's module needs the extra of its own name."""

from forebay.integrations.adapter import current_run, forget, remember

__all__ = ["current_run", "forget", "remember"]
