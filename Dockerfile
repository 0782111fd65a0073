FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY warmstart warmstart
COPY api api
RUN python -m venv /opt/warmstart \
    && /opt/warmstart/bin/pip install --no-cache-dir ".[all]"

FROM python:3.12-slim
COPY --from=build /opt/warmstart /opt/warmstart
RUN useradd --uid 10001 --create-home warmstart \
    && install --directory --owner warmstart --group warmstart /data /state
USER 10001
WORKDIR /state
# A container is reached from outside, so the server starts only with WARMSTART_TOKEN.
ENV PATH="/opt/warmstart/bin:$PATH" \
    WARMSTART_HOST=0.0.0.0 \
    WARMSTART_PORT=8000 \
    WARMSTART_ROOT=/data \
    WARMSTART_DATABASE=sqlite:////state/jobs.db
VOLUME ["/data", "/state"]
EXPOSE 8000
HEALTHCHECK --start-period=30s CMD ["python", "-c", "import os, urllib.request; urllib.request.urlopen(f'http://127.0.0.1:{os.environ[\"WARMSTART_PORT\"]}/healthz', timeout=5)"]
ENTRYPOINT ["warmstart-api"]
CMD ["serve"]
