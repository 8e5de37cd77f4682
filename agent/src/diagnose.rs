//! `reconcile-agent diagnose`: the cause of one host's drops with no server, live or from pasted text.

use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use host_ebpf::HostRoot;
use jiff::tz::TimeZone;
use ledger::diagnose::diagnosis::Diagnosis;
use ledger::diagnose::rules::{self, Case};
use ledger::model::time::Span;
use nic_stats::ethtool::Ethtool;
use nic_stats::pasted::{self, Pasted, Text};
use nic_stats::watch::Watched;
use terminal::{BadInput, now, print, print_json, units};
use tokio::time::{Instant, sleep_until};

use crate::Counting;
use crate::sampler::Sampler;
use crate::watch::Watch;

const USUAL: Duration = Duration::from_secs(10);
const LONGEST: Duration = Duration::from_secs(3600);
const STEP: Duration = Duration::from_secs(1);
const MAX_FILE: u64 = 32 << 20;

#[derive(Args)]
pub struct Options {
    /// Instead of watching, read pasted text: `ethtool -S`, `dmesg`, `ip -s link`, `nstat`, `netstat -s`, `tc -s qdisc`
    /// and the like. A file may mix several commands. Give one reading, or one from before and one from after; - is
    /// standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// How long to watch, up to 1h; Ctrl-C ends it sooner [default: 10s]
    #[arg(long = "for", value_name = "DURATION", value_parser = units::duration, conflicts_with_all = ["files", "ethtool", "dmesg"])]
    duration: Option<Duration>,
    /// Instead of watching, read the output of `ethtool -S`: one dump, or one from before and one from after; - is standard input
    #[arg(long, value_names = ["BEFORE", "AFTER"], num_args = 1..=2)]
    ethtool: Vec<PathBuf>,
    /// Instead of watching, read the output of `dmesg` or `journalctl -k`
    #[arg(long, value_name = "FILE")]
    dmesg: Option<PathBuf>,
    /// The NIC driver that the pasted counters come from [default: detected from the counters' names]
    #[arg(long, value_name = "NAME")]
    driver: Option<String>,
    #[command(flatten)]
    counting: Counting,
}

fn read(path: &Path) -> Result<(String, String), BadInput> {
    let is_input = path == Path::new("-");
    let name = if is_input { "standard input".into() } else { path.display().to_string() };
    let mut bytes = Vec::new();
    let read = match is_input {
        true => std::io::stdin().take(MAX_FILE + 1).read_to_end(&mut bytes),
        false => std::fs::File::open(path).and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes)),
    };
    match read {
        Err(error) => Err(BadInput(format!("cannot read {name}: {error}"))),
        Ok(length) if length as u64 > MAX_FILE => {
            Err(BadInput(format!("{name} is larger than 32 MiB; keep the part around the incident")))
        }
        Ok(_) => Ok((name, ledger::model::text::decode(&bytes).into_owned())),
    }
}

fn from_text(options: &Options) -> Result<Diagnosis> {
    if options.counting.interfaces.len() > 1 {
        return Err(BadInput("give --interface once, or not at all for every interface in the text".into()).into());
    }
    // One ticket can hold both, and standard input can be read only once.
    let mut files: Vec<(&PathBuf, (String, String))> = Vec::new();
    for path in options.ethtool.iter().chain(&options.dmesg).chain(&options.files) {
        if !files.iter().any(|(known, _)| *known == path) {
            files.push((path, read(path)?));
        }
    }
    let text =
        |path: &PathBuf| files.iter().find(|(known, _)| *known == path).map(|(_, (name, text))| Text { name, text });
    Ok(pasted::diagnose(&Pasted {
        driver: options.driver.as_deref(),
        interface: options.counting.interfaces.first().map(String::as_str),
        dumps: options.ethtool.iter().filter_map(text).collect(),
        files: options.files.iter().filter_map(text).collect(),
        log: options.dmesg.as_ref().and_then(text),
    })?)
}

/// What an interface's lifetime totals tell of the time before this look.
fn history(ethtool: &Ethtool, interface: &Watched) -> Option<String> {
    let dump: String =
        ethtool.statistics(&interface.name).ok()?.iter().map(|(name, value)| format!("{name}: {value}\n")).collect();
    let (driver, dumps) = (Some(interface.driver.name.as_str()), vec![Text { name: "", text: &dump }]);
    let pasted = Pasted { driver, interface: Some(&interface.name), dumps, ..Pasted::default() };
    let effects: Vec<String> = pasted::diagnose(&pasted).ok()?.causes.into_iter().map(|cause| cause.effect).collect();
    (!effects.is_empty()).then(|| format!("earlier, by the totals since the driver was loaded: {}", effects.join("; ")))
}

async fn live(options: &Options) -> Result<Diagnosis> {
    let length = options.duration.unwrap_or(USUAL);
    if !(STEP..=LONGEST).contains(&length) {
        return Err(BadInput("--for is from 1s to 1h; to watch for longer, use `reconcile-agent run`".into()).into());
    }
    let begun = crate::startup::begin(&options.counting, true)?;
    let mut stop = std::pin::pin!(terminal::stop_signal()?);
    let mut sampler = Sampler::start(&options.counting, false, begun.rdma).await?;
    let (ethtool, watched) = (Ethtool::open()?, sampler.watched());
    let notes = watched.iter().filter_map(|interface| history(&ethtool, interface)).collect();
    let start = now();
    let watch = Watch::start(&options.counting, begun.stacks, &mut sampler).await?;
    if std::io::stderr().is_terminal() {
        terminal::remark!("Watching for {}; Ctrl-C ends it sooner.", ledger::model::text::duration(length));
    } else {
        terminal::remark!("ready");
    }
    let facts = options.counting.facts(&watched);
    let (mut case, end) = (
        Case { span: Span::new(start, start + LONGEST * 2), facts, notes, ..Case::default() },
        Instant::now() + length,
    );
    loop {
        let last = tokio::select! {
            () = sleep_until(end.min(Instant::now() + STEP)) => Instant::now() >= end,
            () = &mut stop => true,
        };
        let ended = now();
        if last {
            watch.look_now(true).await;
        }
        let window = sampler.close(None, &mut |_| None).await?;
        watch.follow(sampler.watched());
        let mut interfaces = window.interfaces;
        let mut owners = window.owners;
        case.add_nfs(&window.mounts, &interfaces, owners.list());
        for interface in &mut interfaces {
            for claim in &mut interface.claims {
                claim.peer = ledger::model::host_sample::Peer::Unknown;
                claim.port = None;
            }
            interface.claims =
                ledger::collect::cardinality::fold(std::mem::take(&mut interface.claims), &mut owners, |_| None);
        }
        case.add(window.span, watch.take(), &interfaces, owners.list());
        if last {
            let watched = case.vitals.watched.iter().copied().reduce(Span::hull).unwrap_or(Span::new(start, ended));
            case.span = Span::new(watched.start, watched.end.max(ended));
            let mut diagnosis = rules::diagnose(&case);
            for unseen in &watch.unseen {
                diagnosis.blind.iter_mut().for_each(|line| unseen.explain(line));
            }
            return Ok(diagnosis);
        }
    }
}

pub async fn diagnose(options: Options, json: bool) -> Result<()> {
    let is_pasted = !options.files.is_empty() || !options.ethtool.is_empty() || options.dmesg.is_some();
    let diagnosis = match (is_pasted, &options.driver) {
        (true, _) => from_text(&options)?,
        (false, Some(_)) => return Err(BadInput("--driver is for pasted text; add --ethtool or a file".into()).into()),
        (false, None) => live(&options).await?,
    };
    if json {
        return print_json(&diagnosis);
    }
    let host = if is_pasted { String::new() } else { nix::unistd::gethostname()?.to_string_lossy().into_owned() };
    print(&terminal::diagnosis::render(&host, &diagnosis, &time_zone(&options.counting.host())))
}

fn time_zone(host: &HostRoot) -> TimeZone {
    let is_hosts = host.is_elsewhere() && std::env::var_os("TZ").is_none();
    let hosts = is_hosts.then(|| TimeZone::tzif("localtime", &host.read("etc/localtime")?).ok());
    hosts.flatten().unwrap_or_else(TimeZone::system)
}
