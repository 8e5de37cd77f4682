# Three servers behind a load balancer, on a Citus cluster of a coordinator and two workers. It shows how the parts fit:
# for a large fleet, give each its own machine. docs/scaling.md says how many. In this folder:
#     echo "POSTGRES_PASSWORD=$(openssl rand -hex 24)" > .env
#     export COMPOSE_FILE=compose.citus.yaml
#     docker compose run --rm --no-deps server1 init --dir /etc/reconcile --name reconcile.example.com \
#         --database-url postgres://reconcile@coordinator/reconcile
#     docker compose up -d
#     docker compose cp server1:/etc/reconcile/ca.pem . && docker compose cp server1:/etc/reconcile/admin.token .
name: reconcile-citus

x-node: &node
  image: citusdata/citus:14.0.0-pg17
  restart: unless-stopped
  shm_size: 1g
  environment:
    POSTGRES_USER: reconcile
    POSTGRES_DB: reconcile
    POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put POSTGRES_PASSWORD in .env}
    # The nodes log in to each other with it.
    PGPASSWORD: ${POSTGRES_PASSWORD}
  # The certificate that Citus would make for itself is of a version that Reconcile cannot use.
  entrypoint:
    - sh
    - -ec
    - |
      openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj /CN=citus -keyout /tmp/tls.key -out /tmp/tls.crt 2> /dev/null
      chown postgres /tmp/tls.key
      exec docker-entrypoint.sh postgres --ssl=on --ssl_cert_file=/tmp/tls.crt --ssl_key_file=/tmp/tls.key "$$@"
    - sh
  command:
    - --citus.node_conninfo=sslmode=require keepalives_idle=3 keepalives_interval=2 tcp_user_timeout=10000
    - --tcp_keepalives_idle=3
    - --tcp_keepalives_interval=2
    - --tcp_user_timeout=10000
    - --max_locks_per_transaction=1024
    - --max_connections=200
    - --wal_level=logical
    - --shared_buffers=1GB
    - --max_wal_size=4GB
  healthcheck:
    # By TCP, since the image first starts a PostgreSQL that only has a socket.
    test: ["CMD", "pg_isready", "-h", "127.0.0.1", "-U", "reconcile"]
    interval: 3s
    retries: 40

x-server: &server
  build: { context: .., target: server }
  image: reconcile
  restart: unless-stopped
  environment:
    PGPASSWORD: ${POSTGRES_PASSWORD}
  depends_on:
    add-workers: { condition: service_completed_successfully }
  # They share the data folder for outbox.secret, which is all that is in it.
  volumes: ["configuration:/etc/reconcile", "data:/var/lib/reconcile"]
  read_only: true
  tmpfs: ["/tmp"]
  cap_drop: ["ALL"]
  security_opt: ["no-new-privileges:true"]
  ulimits: { nofile: 262144 }

services:
  coordinator: { <<: *node, volumes: ["coordinator:/var/lib/postgresql/data"] }
  worker1: { <<: *node, volumes: ["worker1:/var/lib/postgresql/data"] }
  worker2: { <<: *node, volumes: ["worker2:/var/lib/postgresql/data"] }
  add-workers:
    image: citusdata/citus:14.0.0-pg17
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD}
    depends_on:
      coordinator: { condition: service_healthy }
      worker1: { condition: service_healthy }
      worker2: { condition: service_healthy }
    healthcheck: { disable: true }
    entrypoint: ["psql", "-h", "coordinator", "-U", "reconcile", "-v", "ON_ERROR_STOP=1"]
    command:
      - --command=SELECT citus_set_coordinator_host('coordinator', 5432)
      - --command=SELECT citus_add_node('worker1', 5432)
      - --command=SELECT citus_add_node('worker2', 5432)
  server1: { <<: *server, hostname: server1 }
  server2: { <<: *server, hostname: server2 }
  server3: { <<: *server, hostname: server3 }
  balancer:
    image: haproxy:3.2
    restart: unless-stopped
    ports: ["8470:8470", "8471:8471"]
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    ulimits: { nofile: 262144 }

volumes:
  configuration:
  data:
  coordinator:
  worker1:
  worker2:
