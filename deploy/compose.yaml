# docker compose -f deploy/compose.yaml up --detach; see docs/service.md.
name: unshade
services:
  unshade:
    build:
      context: ..
      dockerfile: containers/cpu.Dockerfile
    command: [live, --config, /etc/unshade/live.toml]
    # The servers listen on the host's own addresses, so loopback and the password rules mean what they do outside.
    network_mode: host
    restart: unless-stopped
    init: true
    stop_grace_period: 20s
    devices:
      - /dev/video0
    volumes:
      - ./live.toml:/etc/unshade/live.toml:ro
      - recordings:/data
      - cache:/root/.cache
    environment:
      - UNSHADE_SERVER_PASSWORD
    # secrets: [rear]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9090/health')"]
      interval: 10s
      timeout: 5s
      start_period: 2m
    logging:
      driver: local

volumes:
  recordings:
  cache:

# secrets:
#   rear:
#     file: ./rear-password.txt
