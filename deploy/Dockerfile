# From the repository's root: docker build -f deploy/Dockerfile -t treadle .
# A plan loads only in the TensorRT that built it, so name yours: --build-arg TENSORRT=tensorrt==10.13.3.9
FROM python:3.12-slim-bookworm AS build
COPY --from=nvidia/cuda:13.0.1-devel-ubuntu22.04 /usr/local/cuda-13.0 /usr/local/cuda
COPY --from=mambaorg/micromamba:2 /bin/micromamba /bin/micromamba
RUN micromamba create --yes --prefix /opt/gcc --channel conda-forge --no-deps \
    gcc_impl_linux-64=16 gxx_impl_linux-64=16 libgcc-devel_linux-64=16 libstdcxx-devel_linux-64=16 libgcc libstdcxx \
    binutils_impl_linux-64 ld_impl_linux-64
RUN for name in gcc g++; do \
      printf '#!/bin/sh\nexec /opt/gcc/bin/x86_64-conda-linux-gnu-%s --sysroot=/ "$@"\n' $name > /usr/local/bin/$name; \
      chmod +x /usr/local/bin/$name; \
    done
ENV PATH=/usr/local/cuda/bin:$PATH CC=gcc CXX=g++ LD_LIBRARY_PATH=/opt/gcc/lib
WORKDIR /treadle
COPY . .
RUN apt-get update && apt-get install -y --no-install-recommends binutils libc6-dev make && make wheel

FROM python:3.12-slim-trixie
ARG TENSORRT=tensorrt
RUN --mount=type=bind,from=build,source=/treadle/dist,target=/dist \
    pip install --no-cache-dir /dist/*.whl "$TENSORRT" nvidia-nvjpeg
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility TREADLE_CACHE=/tmp/treadle
USER 1000:1000
EXPOSE 8000 8001 8002
ENTRYPOINT ["treadle", "serve", "--host=0.0.0.0"]
CMD ["/mnt/models"]
