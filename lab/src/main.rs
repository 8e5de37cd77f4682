//! `lab`: the demo, the benchmark, and the helper processes that the lab starts.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use lab::harness::{sandbox, waiting};
use lab::simulator::{month, past, trials};

/// The server's, so that its parts cost here what they do there, and a simulated fleet leaves it more of the cores.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(about = "A real network in namespaces, for trying and testing Reconcile")]
enum Command {
    /// Play a full WAN link and a failover on a fabric of real routers, and explain them
    Demo,
    /// Load simulated days with both incidents into a real server, for the dashboard; needs no privilege
    Tour {
        #[arg(long, default_value_t = 8 * 24, value_parser = clap::value_parser!(u32).range(3..=9 * 24))]
        hours: u32,
        /// Run this script of web/ against it, and end
        #[arg(long)]
        script: Option<String>,
    },
    /// Measure the agent's cost beside nethogs's and node_exporter's, and the server's answers for a large fleet
    Bench {
        /// Run only the parts with this in their title
        #[arg(default_value = "")]
        only: String,
    },
    /// Put a host under heavy but healthy load, and fail if any cause is named
    Soak {
        #[arg(default_value_t = 600)]
        seconds: u32,
    },
    /// Kill, cut off and starve agents, server and database, and check that every acknowledged report is stored once
    Chaos {
        /// Each round has every fault once
        #[arg(default_value_t = 5)]
        rounds: u32,
        #[arg(long, default_value_t = 2)]
        seed: u64,
        /// Simulated agents beside the two real ones; a multiple of 40
        #[arg(long, default_value_t = 10_000)]
        crowd: usize,
    },
    /// Kill and cut off three servers and their database, which is Citus if RECONCILE_TEST_CITUS names its programs
    ChaosServers {
        /// Simulated hosts; a multiple of 40. With under 400 the servers do not share the shards
        #[arg(long, default_value_t = 1000)]
        hosts: usize,
    },
    /// Try the verdicts and suspects on simulated fleets, and print how they did; needs no privilege
    Verdicts {
        /// Run only this part: gaps, fabrics, detection, suspects, flows, growth or pages
        #[arg(default_value = "")]
        only: String,
        #[arg(long, default_value_t = trials::FIRST_FRESH_SEED)]
        first_seed: u64,
        /// Of the usual number of trials
        #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..=10_000))]
        percent: u64,
    },
    /// Load a simulated month of samples into a real server, and check its usage against the truth; needs no privilege
    Month {
        #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..=85))]
        days: u32,
        #[arg(long, default_value_t = 2)]
        seed: u64,
    },
    /// Load five simulated weeks of records into a real server, for usage and growth; needs no privilege
    Weeks {
        /// Run this script of web/ against it, and end
        #[arg(long)]
        script: Option<String>,
    },
    /// Feed the gNMI and SNMP decoders with seeded random and damaged input. A debug build also catches overflows
    Fuzz {
        #[arg(default_value_t = 1_000_000)]
        cases: u64,
        #[arg(long, default_value_t = 0)]
        first_seed: u64,
    },
    /// Read this many switches at one address as the server does, and store nothing
    #[command(hide = true)]
    Collect { address: String, switches: usize },
    /// Measure what tracing NFS costs; `lab/kernels/run --bench` runs it where the kernel has NFS
    BenchNfs,
    /// Remove what labs that were killed have left behind
    Clean,
    /// Serve a namespace's Ethernet* ports, routes and neighbours over gNMI
    Target {
        #[arg(long)]
        listen: SocketAddr,
        /// Such as /run/netns/NAME
        #[arg(long)]
        namespace: PathBuf,
        /// Refuse to give routes, as a switch does whose AFT is not enabled
        #[arg(long)]
        no_routes: bool,
    },
    /// Remove a lab once standard input ends
    #[command(hide = true)]
    Janitor { folder: PathBuf },
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Demo => waiting::catch_interrupts().and_then(|()| lab::demo::story::demo())?,
        Command::Tour { hours, script } => {
            waiting::catch_interrupts().and_then(|()| lab::demo::tour::tour(hours, script.as_deref()))?
        }
        Command::Bench { only } => waiting::catch_interrupts().and_then(|()| lab::bench::agent::bench(&only))?,
        Command::Soak { seconds } => waiting::catch_interrupts().and_then(|()| lab::netns::faults::soak(seconds))?,
        Command::Chaos { rounds, seed, crowd } => {
            waiting::catch_interrupts().and_then(|()| lab::chaos::chaos(seed, rounds, crowd))?
        }
        Command::ChaosServers { hosts } => {
            waiting::catch_interrupts().and_then(|()| lab::chaos::servers::all(hosts))?
        }
        Command::Verdicts { only, first_seed, percent } => trials::table(&only, first_seed, percent)?,
        Command::Month { days, seed } => {
            waiting::catch_interrupts().and_then(|()| month::check(seed, month::days(days)))?
        }
        Command::Weeks { script } => waiting::catch_interrupts().and_then(|()| past::serve(script.as_deref()))?,
        Command::Fuzz { cases, first_seed } => {
            println!("{cases} cases gave {} ports.", lab::chaos::fuzz::fuzz(first_seed..first_seed + cases)?)
        }
        Command::Collect { address, switches } => lab::bench::switches::collect(&address, switches)?,
        Command::BenchNfs => lab::netns::nfs::bench()?,
        Command::Clean => sandbox::sweep(),
        Command::Target { listen, namespace, no_routes } => {
            lab::stand_ins::gnmi_target::serve(listen, &namespace, !no_routes)?
        }
        Command::Janitor { folder } => {
            std::io::copy(&mut std::io::stdin(), &mut std::io::sink()).ok();
            sandbox::remove(&folder);
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    let Err(error) = run(Command::parse()) else { return ExitCode::SUCCESS };
    eprintln!("lab: {error:#}");
    ExitCode::from(if waiting::interrupted() { 130 } else { 1 })
}
