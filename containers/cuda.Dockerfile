# docker build -f containers/cuda.Dockerfile -t unshade-cuda .
# The CUDA libraries come from pip, and the driver (580 or later) from the host: run it with --gpus all.
FROM debian:12-slim
RUN apt-get update && apt-get install -y --no-install-recommends make python3-venv
WORKDIR /opt/unshade
COPY . .
RUN make live && .venv/bin/pip install --no-cache-dir --editable '.[tensorrt]'
ENV PATH=/opt/unshade/.venv/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility,video
WORKDIR /data
ENTRYPOINT ["unshade"]
