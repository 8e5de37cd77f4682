//! `reconcile-agent`: counts a host's bytes by owner, and reports them or shows them.

mod cost;
mod courier;
mod detach;
mod interface;
mod nics;
mod run;
mod sampler;
mod spool;
mod state;
mod top;
mod upload;

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, value_parser};
use host_ebpf::HookName;
use ledger::time::Time;
use tokio::signal::unix::{SignalKind, signal};

#[derive(Parser)]
#[command(version, about = "Counts this host's network bytes by user and program")]
struct Cli {
    /// Print one JSON document
    #[arg(long, global = true)]
    json: bool,
    /// Log more, including the verifier's output if a program is refused
    #[arg(long, short, global = true)]
    verbose: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Report to a server, once a window
    Run(run::Options),
    /// Show who is using the network now, with no server
    Top(top::Options),
    /// Show each interface's link and driver statistics; needs no privilege
    Nics(nics::Options),
    /// Remove the filters that a killed agent left behind
    Detach(detach::Options),
}

/// What to count, and how.
#[derive(Args, Clone)]
struct Counting {
    /// Count on this interface; a bond, VLAN or bridge stands for its NICs [default: every physical interface]
    #[arg(long = "interface", short, value_name = "IF")]
    interfaces: Vec<String>,
    /// Name the processes under this cgroup [default: the root of cgroup v2]
    #[arg(long, value_name = "DIR")]
    cgroup: Option<PathBuf>,
    /// Switch hooks off: packets, sockets, senders, receivers, readers
    #[arg(long, value_name = "HOOK", value_delimiter = ',')]
    without: Vec<HookName>,
    /// Load no BPF at all, and report the NICs' counters alone
    #[arg(long)]
    counters_only: bool,
    /// Flows whose owner is remembered
    #[arg(long, value_name = "N", default_value_t = 131_072, value_parser = value_parser!(u32).range(4..=1 << 24))]
    flow_entries: u32,
    /// Sums kept in one window, each for an owner, a peer and a core
    #[arg(long, value_name = "N", default_value_t = 65_536, value_parser = value_parser!(u32).range(4..=1 << 22))]
    count_entries: u32,
    /// Attach as clsact filters even if the kernel has tcx
    #[arg(long)]
    clsact: bool,
}

/// A mistake in what the user asked for, as opposed to a failure: exit status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct BadInput(String);

fn now() -> Time {
    jiff::Timestamp::now().into()
}

fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = text.parse::<jiff::SignedDuration>().ok().and_then(|signed| Duration::try_from(signed).ok());
    let year = Duration::from_secs(365 * 24 * 3600);
    duration
        .filter(|&d| !d.is_zero() && d <= year)
        .ok_or_else(|| "write a duration such as 500ms, 10s, 5m or 1h30m".into())
}

/// Catches SIGINT and SIGTERM from now on; the future ends at the first.
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// A reader that has seen enough, such as `head`, is no failure.
fn print(text: &str) -> std::io::Result<()> {
    let mut out = std::io::stdout().lock();
    let written = out.write_all(text.as_bytes()).and_then(|()| out.flush());
    written.or_else(|error| if error.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    Ok(print(&(serde_json::to_string_pretty(value)? + "\n"))?)
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let level = if cli.verbose { tracing::Level::DEBUG } else { tracing::Level::INFO };
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).with_max_level(level).init();
    let done = runtime().map_err(anyhow::Error::from).and_then(|runtime| {
        runtime.block_on(async {
            match cli.command {
                Command::Run(options) => run::run(options).await,
                Command::Top(options) => top::top(options, cli.json).await,
                Command::Nics(options) => nics::nics(options, cli.json).await,
                Command::Detach(options) => detach::detach(options, cli.json).await,
            }
        })
    });
    let Err(error) = done else { return ExitCode::SUCCESS };
    eprintln!("reconcile-agent: {}", ledger::text::printable(&format!("{error:#}")));
    let misused = error.is::<BadInput>() || matches!(error.downcast_ref(), Some(host_ebpf::Error::NotCgroup(_)));
    ExitCode::from(if misused { 2 } else { 1 })
}
