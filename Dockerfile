# docker build -t streamflow .                               an image without an app; copy one to /app
# docker build -t streamflow --build-arg EXTRAS=avro,tracing .
ARG PYTHON=3.11

FROM python:${PYTHON}-slim-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends build-essential
RUN python -m venv /opt/streamflow
WORKDIR /source
COPY pyproject.toml setup.py MANIFEST.in README.md ./
COPY ext ext
COPY streamflow streamflow
ARG EXTRAS=""
RUN /opt/streamflow/bin/pip install --no-cache-dir ".${EXTRAS:+[$EXTRAS]}"

FROM python:${PYTHON}-slim-bookworm AS base
RUN useradd --uid 10001 --user-group --no-create-home streamflow \
    && install --directory --owner 10001 --group 10001 /data
COPY --from=build /opt/streamflow /opt/streamflow
ENV PATH=/opt/streamflow/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    STREAMFLOW_DATA_DIR=/data/state
WORKDIR /app
USER 10001:10001
EXPOSE 9464
HEALTHCHECK --interval=10s --start-period=60s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/healthz', timeout=5)"]
ENTRYPOINT ["streamflow"]
CMD ["run", "/app", "--monitor", "0.0.0.0:9464"]

# For docker-compose.yml: two of the examples as one app, and a load generator.
FROM base AS demo
COPY flows/orders/*.yaml flows/trip/*.yaml flows/trip/activities.py /app/
COPY deploy/load.py /opt/load.py

FROM base
