# From the project's root: docker build -f deploy/Dockerfile -t weir .

FROM rust:1.100-slim-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends cmake g++ make
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --release --locked && cp target/release/weir /weir \
    && scripts/licenses > /dependencies.txt

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin weir \
    && install -d -o weir -g weir -m 0700 /var/lib/weir
COPY --from=build /weir /usr/local/bin/weir
COPY --from=build /src/LICENSE /dependencies.txt /usr/share/doc/weir/

# Mount a folder at /etc/weir. A file mounted alone goes stale when an editor replaces it.
ENV WEIR_CONFIG=/etc/weir/gateway.yaml STATE_DIRECTORY=/var/lib/weir
VOLUME /var/lib/weir
USER 10001:10001
EXPOSE 8080 9090
ENTRYPOINT ["weir"]
CMD ["run"]
