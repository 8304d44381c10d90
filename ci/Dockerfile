# From the repository's root: docker build -f ci/Dockerfile -t procmesh .
FROM rust:1-bookworm

RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        libopenmpi-dev openmpi-bin libclang-dev libhdf5-dev iproute2 \
        python3-numpy python3-h5py python3-netcdf4 python3-venv \
    && rm -rf /var/lib/apt/lists/*
ENV OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1

WORKDIR /procmesh
COPY . .
CMD ["ci/test.sh"]
