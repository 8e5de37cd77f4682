# docker build --target server -t reconcile .
# docker build --target agent -t reconcile-agent .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN make build

FROM debian:bookworm-slim AS base
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
COPY LICENSE LICENSE-MIT LICENSE-APACHE /usr/share/doc/reconcile/

FROM base AS agent
COPY --from=build /source/target/release/reconcile-agent /usr/bin/
# With the host's processes in sight, this is the host's root even where nothing mounts it.
ENV RECONCILE_HOST_ROOT=/proc/1/root
ENTRYPOINT ["reconcile-agent"]
CMD ["run"]

FROM base AS server
# The private database stays at 15, which its volume has. A backup needs the client of its database's version, and only
# PostgreSQL's own repository has the newer ones.
ARG POSTGRESQL_CLIENTS="postgresql-client-16 postgresql-client-17 postgresql-client-18"
RUN apt-get update && apt-get install -y --no-install-recommends postgresql-15 \
    && /usr/share/postgresql-common/pgdg/apt.postgresql.org.sh -y \
    && apt-get install -y --no-install-recommends $POSTGRESQL_CLIENTS && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 8470 --user-group --home-dir /var/lib/reconcile reconcile \
    && install -d -o reconcile -g reconcile -m 700 /etc/reconcile /var/lib/reconcile
COPY --from=build /source/target/release/reconcile /usr/bin/
USER 8470
VOLUME ["/etc/reconcile", "/var/lib/reconcile"]
EXPOSE 8470 8471
ENTRYPOINT ["reconcile"]
CMD ["serve", "--config", "/etc/reconcile/reconcile.toml", "--data-dir", "/var/lib/reconcile"]
