//! The ledger on a small invented network, whose truth each test knows from what it sent.

mod discovery;
mod fabrics;
mod flows;
mod framing;
mod guests;
mod harm;
mod history;
mod incidents;
mod large_fleets;
mod leases;
mod names;
mod network;
mod pipeline;
mod ports;
mod properties;
mod rdma_health;
mod search;
mod shared_sockets;
mod stopped_agents;
mod stored;
mod talkers;
mod verdicts;
