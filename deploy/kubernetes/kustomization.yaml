apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - workers.yaml
  - gateway.yaml

# Add `newName` with the place where you pushed deploy/Dockerfile's image.
images:
  - name: forebay
    newTag: 0.3.0

# Generated names carry a hash of the content, so a change restarts the pods.
configMapGenerator:
  - name: forebay-settings
    literals:
      - FOREBAY_KAFKA_SERVERS=kafka:9092
      - FOREBAY_REDIS_URL=redis://redis:6379
      - FOREBAY_PARTITIONS=12
  - name: forebay-tokens
    files:
      - tokens.toml
