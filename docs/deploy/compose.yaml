# An example that has not been run. With SPANDREL_PASSWORD and SPANDREL_CLUSTER_KEY set:
#   docker compose -f docs/deploy/compose.yaml up --build
#   psql 'postgres://postgres@127.0.0.1:5440/postgres?sslmode=require'
name: spandrel

x-node: &node
  build: {context: ../.., dockerfile: docs/deploy/Dockerfile}
  restart: unless-stopped
  environment:
    SPANDREL_PASSWORD: ${SPANDREL_PASSWORD:?set a password for postgres}
    SPANDREL_CLUSTER_KEY: ${SPANDREL_CLUSTER_KEY:?set a key of at least 32 characters}
    SPANDREL_MEMORY: 1GiB

services:
  one:
    <<: *node
    command: start --advertise one:7440
    ports: ["127.0.0.1:5440:5440", "127.0.0.1:8440:8440"]
    volumes: ["one:/data"]
  two:
    <<: *node
    command: start --advertise two:7440 --join one:7440,three:7440
    ports: ["127.0.0.1:5441:5440"]
    volumes: ["two:/data"]
  three:
    <<: *node
    command: start --advertise three:7440 --join one:7440,two:7440
    ports: ["127.0.0.1:5442:5440"]
    volumes: ["three:/data"]

volumes: {one: {}, two: {}, three: {}}
