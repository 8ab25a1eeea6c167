# docker build -f containers/jetson.Dockerfile -t unshade-jetson .
# Run it with --runtime nvidia. The default BASE is JetPack 6.1's image, which also serves for 6.2.
ARG BASE=nvcr.io/nvidia/l4t-jetpack:r36.4.0
FROM ${BASE}
RUN apt-get update && apt-get install -y --no-install-recommends make python3-venv
WORKDIR /opt/unshade
COPY . .
RUN make jetson
ENV PATH=/opt/unshade/.venv/bin:$PATH
WORKDIR /data
ENTRYPOINT ["unshade"]
