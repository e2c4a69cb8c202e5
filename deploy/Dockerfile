# From the repository's root: docker build -f deploy/Dockerfile -t stream-alp:0.1.0 .
FROM python:3.11-slim-bookworm AS build
ARG EXTRAS=fast,registry,web
COPY . /source
RUN python -m venv /opt/stream-alp \
    && /opt/stream-alp/bin/pip install --no-cache-dir "/source[${EXTRAS}]"

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --create-home --home-dir /var/lib/stream-alp stream-alp
COPY --from=build /opt/stream-alp /opt/stream-alp
# The home directory and /tmp are all that a worker writes to.
ENV PATH=/opt/stream-alp/bin:$PATH \
    HOME=/var/lib/stream-alp \
    NUMBA_CACHE_DIR=/var/lib/stream-alp/kernels \
    OPENBLAS_NUM_THREADS=1
USER 10001:10001
WORKDIR /var/lib/stream-alp
# Compiles the kernels, and caches the default static table for `init` if the hub is reachable.
# A container on another kind of CPU compiles its own kernels at its first start.
RUN stream-alp demo
VOLUME /var/lib/stream-alp
ENTRYPOINT ["stream-alp"]
CMD ["--help"]
