//! `reconcile-agent`: counts a host's bytes by owner, and reports them or shows them.

// Those macros panic when they cannot write.
#![warn(clippy::print_stdout, clippy::print_stderr)]

mod cost;
mod courier;
mod credential;
mod detach;
mod diagnose;
mod inner;
mod interface;
mod nics;
mod preview;
mod rdma;
mod run;
mod sampler;
mod spool;
mod startup;
mod state;
mod top;
mod unseen;
mod upload;
mod watch;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand, value_parser};
use host_ebpf::{HookName, HostRoot};
use ledger::model::host_health::Facts;
use nic_stats::watch::{Watched, facts};
use terminal::BadInput;

#[derive(Parser)]
#[command(version, about = "Counts this host's network bytes by user and program, and watches for what drops them")]
struct Cli {
    /// Print one JSON document
    #[arg(long, global = true)]
    json: bool,
    /// Log more, including the verifier's output if the kernel refuses a BPF program
    #[arg(long, short, global = true)]
    verbose: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Count traffic and send a report to the server after each window (10s by default)
    Run(run::Options),
    /// Print exactly what would leave this host in one window, and send nothing
    Preview(preview::Options),
    /// Show who is using the network now, with no server
    Top(top::Options),
    /// Name the cause of this host's drops, live or from pasted text such as `ethtool -S`, `dmesg` and `nstat`
    Diagnose(diagnose::Options),
    /// Show each interface's link and driver statistics; needs no privilege
    Nics(nics::Options),
    /// Remove the tc filters that a killed agent left behind
    Detach(detach::Options),
    #[command(flatten)]
    Manual(terminal::manual::Command),
}

/// What to count, and how.
#[derive(Args, Clone)]
struct Counting {
    /// Count on this interface; a bond, VLAN or bridge selects the NICs beneath it [default: every physical interface]
    #[arg(long = "interface", short, value_name = "IF")]
    interfaces: Vec<String>,
    /// Identify only the processes under this cgroup [default: the root of cgroup v2]
    #[arg(long, value_name = "DIR")]
    cgroup: Option<PathBuf>,
    /// Switch off these BPF hooks: packets, sockets, senders, receivers, readers, nfs, guests, tunnels, rdma
    #[arg(long, value_name = "HOOK", value_delimiter = ',')]
    without: Vec<HookName>,
    /// Load no BPF at all, and report the NICs' counters alone
    #[arg(long)]
    counters_only: bool,
    /// Do not sample kernel stacks, which show what kept a CPU core busy
    #[arg(long)]
    no_stacks: bool,
    /// Do not trace why the kernel drops packets; its drop counters are still read
    #[arg(long)]
    no_drop_reasons: bool,
    /// Remember the owners of up to this many flows
    #[arg(long, value_name = "N", default_value_t = 131_072, value_parser = value_parser!(u32).range(4..=1 << 24))]
    flow_entries: u32,
    /// Keep up to this many byte counts per window, one for each owner and peer; counts by port get extra room
    #[arg(long, value_name = "N", default_value_t = 65_536, value_parser = value_parser!(u32).range(4..=1 << 22))]
    count_entries: u32,
    /// Attach as clsact filters even if the kernel has tcx
    #[arg(long)]
    clsact: bool,
    /// In a container: where the host's / is mounted, to read its OS image, users, pods, interrupts and cgroups
    #[arg(long, value_name = "DIR", env = "RECONCILE_HOST_ROOT")]
    host_root: Option<PathBuf>,
    /// Keep CAP_SYS_ADMIN after start-up, to measure the BPF programs' CPU time; unrestricted root always keeps it
    #[arg(long)]
    keep_sys_admin: bool,
}

impl Counting {
    fn host(&self) -> HostRoot {
        let absolute = |folder: &PathBuf| std::path::absolute(folder).unwrap_or_else(|_| folder.clone());
        self.host_root.as_ref().map(absolute).map_or_else(HostRoot::default, HostRoot::at)
    }

    /// Where `proc` and `sys` are whole. A container's runtime hides parts of its own, such as /proc/interrupts.
    fn kernel_root(&self) -> PathBuf {
        let host = self.host();
        let is_whole = ["proc/stat", "sys/class"].iter().all(|path| host.folder().join(path).exists());
        if is_whole { host.folder().into() } else { "/".into() }
    }

    fn facts(&self, interfaces: &[Watched]) -> Facts {
        let host = self.host();
        let kernel = HostRoot::at(self.kernel_root());
        let is_kernels = |path: &str| path.starts_with("proc/") || path.starts_with("sys/");
        facts::from_files(|path| if is_kernels(path) { kernel.text(path) } else { host.text(path) }, interfaces)
    }
}

fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let level = if cli.verbose { tracing::Level::DEBUG } else { tracing::Level::INFO };
    let log = tracing_subscriber::fmt().with_writer(terminal::log::writer).with_target(false).with_max_level(level);
    // It would report a failure to write with `eprintln!`, which panics.
    log.log_internal_errors(false).init();
    let done = runtime().map_err(anyhow::Error::from).and_then(|runtime| {
        runtime.block_on(async {
            match cli.command {
                Command::Run(options) => run::run(options).await,
                Command::Preview(options) => preview::preview(options, cli.json).await,
                Command::Manual(command) => command.run(Cli::command()),
                Command::Top(options) => top::top(options, cli.json).await,
                Command::Diagnose(options) => diagnose::diagnose(options, cli.json).await,
                Command::Nics(options) => nics::nics(options, cli.json).await,
                Command::Detach(options) => detach::detach(options, cli.json).await,
            }
        })
    });
    let Err(error) = done else { return ExitCode::SUCCESS };
    terminal::remark!("reconcile-agent: {}", ledger::model::text::printable(&format!("{error:#}")));
    let misused = error.is::<BadInput>()
        || error.is::<nic_stats::pasted::Mistake>()
        || matches!(error.downcast_ref(), Some(host_ebpf::Error::NotCgroup(_)));
    ExitCode::from(if misused { 2 } else { 1 })
}
