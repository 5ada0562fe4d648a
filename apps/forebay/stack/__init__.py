"""Real Kafka and Redis servers, a worker and the gateway, on loopback, with no Docker and no root."""

from forebay.stack.local import Stack, down, running, up
from forebay.stack.members import KafkaServer, RedisServer
from forebay.stack.process import free_port

__all__ = ["KafkaServer", "RedisServer", "Stack", "down", "free_port", "running", "up"]
