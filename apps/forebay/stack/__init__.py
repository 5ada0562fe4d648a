"""Real Kafka and Redis servers, a worker and the gateway, on loopback, with no Docker and no root."""

from forebay.stack.kafka_server import KafkaServer
from forebay.stack.local import Stack, down, running, up
from forebay.stack.process import free_port
from forebay.stack.redis_server import RedisServer

__all__ = ["KafkaServer", "RedisServer", "Stack", "down", "free_port", "running", "up"]
