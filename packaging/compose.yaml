# The server with its own PostgreSQL. In this folder, with the name by which other machines reach this one:
#     docker compose run --rm server init --dir /etc/reconcile --name reconcile.example.com
#     docker compose up -d
#     docker compose cp server:/etc/reconcile/ca.pem . && docker compose cp server:/etc/reconcile/admin.token .
name: reconcile
services:
  server:
    build: { context: .., target: server }
    image: reconcile
    restart: unless-stopped
    # It reaps what a PostgreSQL that crashed leaves behind.
    init: true
    stop_grace_period: 90s
    ports: ["8470:8470", "8471:8471"]
    volumes: ["configuration:/etc/reconcile", "data:/var/lib/reconcile"]
    read_only: true
    tmpfs: ["/tmp"]
    shm_size: 256m
    cap_drop: ["ALL"]
    security_opt: ["no-new-privileges:true"]
    ulimits: { nofile: 262144 }
volumes:
  configuration:
  data:
