# From the repository's root: docker build -f deploy/Dockerfile -t retigon-node .
# For a GPU, add --build-arg EXTRAS=[cuda] and run with --gpus all.
ARG BASE=docker.io/library/python:3.14-slim-trixie

# The JPEG-LS decoder has no wheel for this Python, and the compiler stays out of the image.
FROM ${BASE} AS install
RUN apt-get update && apt-get install -y --no-install-recommends g++
ARG EXTRAS=
RUN --mount=type=bind,target=/source \
    python3.14 -m venv /opt/retigon && /opt/retigon/bin/pip install --no-cache-dir "/source${EXTRAS}"

FROM ${BASE}
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        libpangoft2-1.0-0 libharfbuzz-subset0 fontconfig fonts-noto-core fonts-noto-cjk tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home --home-dir /var/lib/retigon retigon \
    && install -d -o retigon -m 700 /var/lib/retigon /var/cache/retigon
COPY --from=install /opt/retigon /opt/retigon

USER 10001
# Set TZ too, such as Europe/Lisbon: reports and pages show local time, and a container's own zone is UTC.
ENV PATH=/opt/retigon/bin:/usr/local/bin:/usr/bin:/bin RETIGON_DATA_DIR=/var/lib/retigon \
    XDG_CACHE_HOME=/var/cache/retigon NVIDIA_DRIVER_CAPABILITIES=compute,utility
VOLUME /var/lib/retigon
EXPOSE 11112 8080
ENTRYPOINT ["retigon"]
CMD ["serve"]
