# twinroll with CUDA, cuBLAS and NCCL. docs/install.md says how to run it, and how to make an
# Apptainer image of it. Any Debian or Ubuntu images will do in place of NVIDIA's, for the CPU.
ARG CUDA=13.3.1
ARG BUILD_IMAGE=docker.io/nvidia/cuda:${CUDA}-devel-ubuntu24.04
ARG RUN_IMAGE=docker.io/nvidia/cuda:${CUDA}-runtime-ubuntu24.04

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY tools/lib/common.sh tools/lib/
RUN bash -ec 'source tools/lib/common.sh; install_packages "${BUILD_PACKAGES[@]}"'
COPY . .
RUN tools/package && mkdir /opt/twinroll && tar -xf dist/*.tar.gz -C /opt/twinroll --strip-components=1

FROM ${RUN_IMAGE}
# More of the system's packages, which an Apptainer image cannot add later: default-jre-headless for
# WebShop and ScienceWorld, or build-essential and cmake for alfworld-official.
ARG PACKAGES=
RUN apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
        ca-certificates python3-venv ${PACKAGES} \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/twinroll /opt/twinroll
ENV PATH=/opt/twinroll/bin:/opt/twinroll/tools:${PATH}
WORKDIR /work
# Not an ENTRYPOINT, so that fetch-model, setup-env and gpu-check are run in the same way. NVIDIA's
# prints a banner to stdout, where twinroll's results go.
ENTRYPOINT []
CMD ["twinroll", "doctor"]
