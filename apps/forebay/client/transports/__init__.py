"""The back ends that carry a client's calls: to this process, to Kafka, or to a gateway over HTTP."""
