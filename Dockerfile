# One image for the API and the workers. BASE must be Debian or Ubuntu, with Python 3.11 or newer.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3 python3-venv \
        pocl-opencl-icd libclblast1 libseccomp2 \
    && rm -rf /var/lib/apt/lists/*
# NVIDIA's container runtime mounts the driver, but does not register it with OpenCL.
RUN echo libnvidia-opencl.so.1 > /etc/OpenCL/vendors/nvidia.icd
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

RUN --mount=source=.,target=/source \
    python3 -m venv /tmp/uv && /tmp/uv/bin/pip install --no-cache-dir uv \
    && UV_PROJECT_ENVIRONMENT=/opt/kernelfarm /tmp/uv/bin/uv sync --project /source \
        --frozen --no-dev --no-editable --no-cache --python /usr/bin/python3 \
    && rm -rf /tmp/uv

# Images of different bases share the token's volume, so the uid is fixed, even if the base has used it.
RUN useradd --system --uid 999 --non-unique --create-home --home-dir /var/lib/kernelfarm kernelfarm \
    && install --directory --owner kernelfarm --mode 700 /run/kernelfarm
USER kernelfarm
WORKDIR /var/lib/kernelfarm
ENV PATH=/opt/kernelfarm/bin:$PATH HOME=/var/lib/kernelfarm KERNELFARM_DATA=/var/lib/kernelfarm
CMD ["kernelfarm", "--help"]
