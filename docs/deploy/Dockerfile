# An example that has not been run. From the top of a checkout:
#   docker build -f docs/deploy/Dockerfile -t spandrel .
FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY . .
RUN go build -trimpath -o /spandrel ./cmd/spandrel

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
 && useradd --system --uid 5440 spandrel && install -d -o spandrel -m 700 /data
COPY --from=build /spandrel /usr/local/bin/spandrel
USER 5440
ENV SPANDREL_DATA=/data SPANDREL_LISTEN=0.0.0.0:5440 SPANDREL_PEER=0.0.0.0:7440 SPANDREL_HTTP=0.0.0.0:8440
VOLUME /data
EXPOSE 5440 7440 8440
ENTRYPOINT ["spandrel"]
CMD ["start"]
