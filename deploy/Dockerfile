# From the checkout's root: docker build -f deploy/Dockerfile -t forebay:0.3.0 .

# The full image has a compiler, for a dependency that has no wheel on this platform.
FROM python:3.12-bookworm AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/forebay \
    && /opt/forebay/bin/pip install --no-cache-dir --constraint constraints.txt ".[gateway,otel,documents]"

FROM python:3.12-slim-bookworm
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/cache/forebay forebay \
    && install -d -o forebay -g forebay /var/cache/forebay
COPY --from=build /opt/forebay /opt/forebay
ENV PATH=/opt/forebay/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    HF_HOME=/var/cache/forebay/huggingface \
    TIKTOKEN_CACHE_DIR=/var/cache/forebay/tiktoken
# By number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
WORKDIR /tmp
EXPOSE 8080 8081
ENTRYPOINT ["forebay"]
CMD ["worker", "--health-host", "0.0.0.0", "--health-port", "8081"]
