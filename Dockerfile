FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN make build

# Valkey is here for a configuration that names no grid: Siding then runs one of its own.
FROM debian:trixie-slim
RUN apt-get update \
	&& apt-get install -y --no-install-recommends ca-certificates tzdata curl valkey-server \
	&& rm -rf /var/lib/apt/lists/* \
	&& useradd --system --user-group --home-dir /var/lib/siding siding \
	&& install -d -m 700 -o siding -g siding /var/lib/siding
COPY --from=build /src/bin/siding /usr/bin/siding
USER siding
# Commands read siding.yaml from here, and its data directory is `data` unless it says otherwise.
WORKDIR /var/lib/siding
VOLUME /var/lib/siding
EXPOSE 6380 8080 8090
ENTRYPOINT ["siding"]
CMD ["up"]
