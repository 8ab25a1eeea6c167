# docker build -f containers/cpu.Dockerfile -t unshade .
FROM debian:12-slim
RUN apt-get update && apt-get install -y --no-install-recommends make python3-venv
WORKDIR /opt/unshade
COPY . .
RUN make live
ENV PATH=/opt/unshade/.venv/bin:$PATH
WORKDIR /data
ENTRYPOINT ["unshade"]
