# A Beam worker with Wayword, which also has the `wayword` command. See docs/upkeep.md.
# Both versions must be those of the driver.
ARG PYTHON=3.11
ARG BEAM=2.79.0

FROM apache/beam_python${PYTHON}_sdk:${BEAM} AS beam

FROM python:${PYTHON}-slim-bookworm
ARG BEAM
ARG EXTRAS=all,gcs
# Java runs CoreNLP, for sub-instructions and SPICE.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends default-jre-headless \
    && rm -rf /var/lib/apt/lists/*
COPY . /opt/wayword
RUN pip install --no-cache-dir "/opt/wayword[${EXTRAS}]" "apache-beam[gcp]==${BEAM}"

COPY --from=beam /opt/apache/beam /opt/apache/beam
# Otherwise each worker first makes a virtual environment of its own.
ENV RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1
ENTRYPOINT ["/opt/apache/beam/boot"]
