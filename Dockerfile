# docker build --tag foveal .
# docker run --gpus all --publish 8000:8000 --volume foveal-cache:/cache foveal serve MODEL

ARG BASE=ubuntu:24.04

# `make` installs its own compiler, libraries and CUDA toolkit from the lock files in env/.
FROM ${BASE} AS build
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates git make python3 python3-pip \
 && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
ARG CUDA_ARCHITECTURES="80-real;89-real;90a-real;100"
RUN make image-files CUDA=1 CUDA_ARCHITECTURES="${CUDA_ARCHITECTURES}"

# The files need only glibc. The container runtime brings the GPU's driver. A published port
# reaches no server on the container's loopback, so FOVEAL_HOST names every interface. The
# font is for Chinese, Japanese and Korean text in PDFs that embed none.
FROM ${BASE}
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates fonts-wqy-microhei \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group --home-dir /cache --no-create-home foveal \
 && install --directory --owner foveal --group foveal /cache
COPY --from=build /src/build/image /opt/foveal
ENV PATH=/opt/foveal/bin:${PATH} \
    FOVEAL_HOST=:: \
    HOME=/cache \
    HF_HOME=/cache/huggingface \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001
EXPOSE 8000
ENTRYPOINT ["/opt/foveal/bin/foveal"]
CMD ["--help"]
