# Targets: coordinator, worker-cpu and worker-cuda. They share their compilers, since a worker whose compiler
# differs from the coordinator's gets no jobs.
ARG BASE=docker.io/library/debian:bookworm-slim

FROM ${BASE} AS compilers
# What your projects need of the system, such as "libprotobuf-dev protobuf-compiler".
ARG PACKAGES=
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates g++ git make patch python3-dev python3-venv tini ${PACKAGES} \
    && rm -rf /var/lib/apt/lists/*

FROM compilers AS programs
WORKDIR /source
COPY pyproject.toml requirements-dev.lock README.md LICENSE ./
COPY orchestrator orchestrator
COPY workers workers
COPY scripts/tools.py scripts/
RUN python3 -m venv /opt/orch \
    && /opt/orch/bin/pip install --no-cache-dir --constraint requirements-dev.lock . \
    && /opt/orch/bin/python scripts/tools.py --programs /opt/orch/tools

FROM programs AS toolkit
RUN /opt/orch/bin/python scripts/tools.py --nvcc /opt/cuda

FROM compilers AS runtime
COPY --from=programs /opt/orch /opt/orch
RUN ln -s /opt/orch/bin/orch /usr/local/bin/orch \
    && useradd --uid 10001 --home-dir /var/lib/orch --create-home orch \
    && install -d -o orch -g orch /orch
# Orch's own Python stays off PATH, which is also that of the builds.
ENV PATH=/opt/cuda/bin:/opt/orch/tools/bin:${PATH} HOME=/var/lib/orch ORCH_HOME=/var/lib/orch/state
USER 10001:10001
WORKDIR /var/lib/orch
# The sandbox's overlays cannot lie on the container's own.
VOLUME /var/lib/orch
HEALTHCHECK --interval=20s --timeout=10s --start-period=30s CMD ["orch", "health"]
ENTRYPOINT ["tini", "--", "orch"]

FROM runtime AS worker-cpu
CMD ["worker", "--no-cuda"]

FROM runtime AS worker-cuda
COPY --from=toolkit /opt/cuda /opt/cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
CMD ["worker"]

# It has nvcc for configure and for device links.
FROM runtime AS coordinator
COPY --from=toolkit /opt/cuda /opt/cuda
ENV ORCH_METRICS=0.0.0.0:7421
EXPOSE 7420 7421
CMD ["coordinator"]
