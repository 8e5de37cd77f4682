//! `reconcile`: the server, and the command line that asks it questions.

// Those macros panic when they cannot write.
#![warn(clippy::print_stdout, clippy::print_stderr)]

mod answers;
mod api;
mod cli;
mod config;
mod doctor;
mod failure;
mod fetching;
mod import;
mod ingest;
mod jobs;
mod notify;
mod pipeline;
mod query;
mod render;
mod server;
mod state;
mod store;

use std::process::ExitCode;

use clap::Parser;
use terminal::BadInput;
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Unpacking reports is mostly small allocations, which this does faster than glibc, and it gives memory back.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> ExitCode {
    let cli = cli::Cli::parse();
    // Each connection has buffers that it never touches, which huge pages would make resident.
    nix::sys::prctl::set_thp_disable(true).ok();
    let own = if cli.verbose { Level::DEBUG } else { Level::INFO };
    let levels = Targets::new().with_default(Level::ERROR).with_targets([("reconcile", own), ("switch_clients", own)]);
    // Its failures are told with the switch's name and the fix.
    let levels = levels.with_target("async_snmp", LevelFilter::OFF);
    let log = tracing_subscriber::fmt::layer().with_writer(terminal::log::writer).with_target(false);
    tracing_subscriber::registry().with(log).with(levels).init();
    // ring lacks post-quantum key exchange, but tonic and sqlx use it too, and it builds without CMake.
    #[allow(deprecated)]
    rustls::crypto::ring::default_provider().install_default().ok();

    let Err(error) = cli.run().await else { return ExitCode::SUCCESS };
    let lines: Vec<String> = failure::describe(&*error).lines().map(ledger::model::text::printable).collect();
    let mistakes = error.is::<config::Mistakes>();
    terminal::remark!("{}{}", if mistakes { "" } else { "reconcile: " }, lines.join("\n"));
    ExitCode::from(if mistakes || error.is::<BadInput>() { 2 } else { 1 })
}

/// Each switch and each agent takes a socket, and the usual soft limit is 1,024.
fn allow_many_files() {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard)).ok();
}
