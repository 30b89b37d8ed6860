name: fm-service

# An empty key would leave scoring open, and usually comes from a secret that failed to load.
x-api-key-check: ${FM_API_KEY+${FM_API_KEY:?is empty. Give it a key, or unset it to leave scoring open.}}

x-fm: &fm
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - state:/var/lib/fm
    # The short form would take a bare name, such as `data`, for a named volume.
    - type: bind
      source: ${FM_DATA_DIR:-./data}
      target: /data
      read_only: true
      bind:
        create_host_path: true

# Whoever can reach a Dask scheduler can run code on its workers, so it publishes no port.
x-dask: &dask
  <<: *fm
  profiles: [dask]
  healthcheck:
    disable: true

services:
  fm:
    <<: *fm
    command: [fm, serve, --demo]
    ports:
      - 127.0.0.1:${FM_PORT:-8000}:8000
    environment:
      # Taken from your shell or .env. See docs/deploy.md.
      - FM_ADMIN_KEY
      - FM_API_KEY
      - FM_CLUSTER
      - FM_WORKERS
    stop_grace_period: 35s # longer than FM_DRAIN_SECONDS

  scheduler:
    <<: *dask
    command: [dask, scheduler, --no-dashboard]
    volumes: []

  worker:
    <<: *dask
    command: [dask, worker, "tcp://scheduler:8786", --no-dashboard]
    depends_on: [scheduler]
    deploy:
      replicas: 2

volumes:
  state:
