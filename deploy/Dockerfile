# From the repository's root: docker build -f deploy/Dockerfile -t retigon-node .
# One image serves CPU and CUDA: torch's wheel brings the CUDA libraries, and `--gpus all` the driver.
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        libpangoft2-1.0-0 libharfbuzz-subset0 fontconfig fonts-noto-core fonts-noto-cjk \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home retigon \
    && install -d -o retigon -m 700 /var/lib/retigon /var/cache/retigon

RUN --mount=target=/source pip install --no-cache-dir /source

USER 10001
ENV RETIGON_DATA_DIR=/var/lib/retigon XDG_CACHE_HOME=/var/cache/retigon NVIDIA_DRIVER_CAPABILITIES=compute,utility
VOLUME /var/lib/retigon
EXPOSE 11112 8080
ENTRYPOINT ["retigon"]
CMD ["serve"]
