# docker build --target server -t reconcile .
# docker build --target agent -t reconcile-agent .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN make build

FROM debian:bookworm-slim AS base
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*

FROM base AS agent
COPY --from=build /source/target/release/reconcile-agent /usr/bin/
ENTRYPOINT ["reconcile-agent"]
CMD ["run"]

FROM base AS server
RUN apt-get update && apt-get install -y --no-install-recommends postgresql && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 8470 --user-group --home-dir /var/lib/reconcile reconcile \
    && install -d -o reconcile -g reconcile -m 700 /etc/reconcile /var/lib/reconcile
COPY --from=build /source/target/release/reconcile /usr/bin/
USER 8470
VOLUME ["/etc/reconcile", "/var/lib/reconcile"]
EXPOSE 8470 8471
ENTRYPOINT ["reconcile"]
CMD ["serve", "--config", "/etc/reconcile/reconcile.toml", "--data-dir", "/var/lib/reconcile"]
