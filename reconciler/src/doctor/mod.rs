//! `reconcile doctor`: tries each switch and the database, and says what is wrong and the fix.

mod checks;
mod flows;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use futures_util::future::OptionFuture;
use futures_util::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use ledger::model::text::{self, count, fit};
use ledger::topology::discovery::{Agents, Heard, Outlets};
use serde::Serialize;
use switch_clients::feed::Feed;
use switch_clients::observe::observe;
use switch_clients::target::Target;
use switch_clients::tunnel::Tunnels;
use terminal::layout::{labelled, sentence};
use terminal::{BadInput, print, print_json, units};

use crate::answers::status::Status;
use crate::config::{Config, SwitchSource};
use crate::failure::describe;
use crate::server::tunnel;
use checks::{Checkup, Level, Note};

const AT_ONCE: usize = 150;

#[derive(Args)]
pub struct Options {
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Only this switch; may be repeated
    #[arg(long = "switch", value_name = "NAME")]
    switches: Vec<String>,
    /// How long to watch each switch. To measure the age of cached counters, allow three times their refresh period
    #[arg(long = "for", value_name = "DURATION", default_value = "15s", value_parser = units::duration)]
    duration: Duration,
}

#[derive(Serialize)]
struct Findings {
    ok: bool,
    database: Note,
    /// About the flow export, and no one switch.
    flows: Vec<Note>,
    switches: Vec<Checkup>,
}

async fn database(config: &Config) -> Note {
    let examined = async {
        let Some(url) = &config.database_url else {
            return crate::store::private::is_installed()
                .map(|()| (Level::Ok, "a private PostgreSQL can be run".into()));
        };
        let options = url.parse()?;
        let clock = crate::store::examine(&options).await?;
        let cluster = crate::store::examine_cluster(&options).await?;
        if let Some((worker, Some(why))) = cluster.workers.iter().find(|(_, why)| why.is_some()) {
            bail!("its worker {worker} cannot be used ({why}); {}", crate::store::CHECK_THE_WORKER);
        } else if let Some(worker) = cluster.without_reports.first() {
            bail!(
                "its worker {worker} lacks tables that the coordinator has placed there; if you gave citus_update_node the \
                 address of another machine than that worker's own standby, run it again"
            );
        }
        let mut faults = cluster.warnings;
        let clock = clock.and_then(|clock| clock.against_the_database(config.timing.clock_error));
        faults.extend(clock.map(|words| format!("this machine's clock is {words} the database's, so set both by NTP")));
        faults.extend(
            crate::store::check_backups(&options)
                .await
                .err()
                .map(|error| format!("not backed up: {}", describe(&*error))),
        );
        let usable = match cluster.workers.len() {
            0 => "it can be used".into(),
            workers => format!("it can be used, with Citus and {}", count(workers, "worker")),
        };
        Ok(if faults.is_empty() {
            (Level::Ok, usable)
        } else {
            (Level::Warning, format!("{usable}, but {}", faults.join("; and ")))
        })
    };
    let (level, text) = examined.await.unwrap_or_else(|error| (Level::Failed, describe(&*error)));
    Note { check: "database", level, text }
}

fn render(Findings { database, flows, switches, .. }: &Findings) -> String {
    let unknown = |cell: Option<String>| cell.unwrap_or_else(|| "unknown".into());
    let mut rows =
        vec![["SWITCH", "RESULT", "PROFILE", "PORTS", "NEIGHBOURS", "REFRESH", "CLOCK"].map(String::from).to_vec()];
    rows.extend(switches.iter().map(|one| {
        let figures = [
            one.ports.map(|ports| ports.to_string()),
            one.neighbours.map(|neighbours| neighbours.to_string()),
            one.refresh_seconds.map(|seconds| format!("{seconds:.1} s")),
            one.clock_offset_seconds.map(|behind| format!("{:+.2} s", -behind)),
        ];
        [fit(&one.name, 32), one.level().word().into(), one.profile.clone()]
            .into_iter()
            .chain(figures.map(unknown))
            .collect()
    }));
    let working = switches.iter().filter(|one| one.ports.is_some()).count();
    let mut parts = vec![sentence(&format!(
        "{} can be read. The database: {}.",
        ledger::model::text::out_of(working, switches.len(), "switch"),
        database.text
    ))];
    parts.extend((!switches.is_empty()).then(|| text::table(&rows, &[3, 4, 5, 6])));
    for (level, title) in [(Level::Failed, "TO FIX\n"), (Level::Warning, "WORTH FIXING\n"), (Level::Ok, "TO KNOW\n")] {
        // Three hundred switches with one mistake are one line.
        let mut by_text = std::collections::BTreeMap::<&str, Vec<&str>>::new();
        let of_switches = switches.iter().flat_map(|one| one.notes.iter().map(|note| (one.name.as_str(), note)));
        for (name, note) in of_switches.chain(flows.iter().map(|note| ("flows", note))) {
            (note.level == level).then(|| by_text.entry(&note.text).or_default().push(name));
        }
        let lines: String =
            by_text.iter().map(|(text, names)| labelled("", 2, &format!("{}: {text}", text::some_of(names)))).collect();
        parts.extend((!lines.is_empty()).then(|| title.to_owned() + &lines));
    }
    parts.join("\n")
}

/// In the server's place, if any of the switches dials in.
fn listen_for_tunnels(config: &Config, chosen: &[&SwitchSource], tunnels: &Arc<Tunnels>) -> Result<()> {
    let is_needed = chosen.iter().any(|switch| switch.target.tunnel().is_some());
    if let Some(listen) = config.tunnel_listen.as_ref().filter(|_| is_needed) {
        tunnels.expect(config.tunnels());
        tokio::spawn(tunnel::Listener::bind(listen)?.serve(Arc::clone(tunnels)));
    }
    Ok(())
}

/// `ask` gives the status of the running server, from where that `listen`s.
pub async fn doctor(options: &Options, json: bool, ask: impl AsyncFnOnce(&Config) -> Result<Status>) -> Result<()> {
    let config = Config::load(&options.config)?;
    if let Some(name) = options.switches.iter().find(|name| !config.topology.switches.contains_key(*name)) {
        return Err(BadInput(format!("there is no switch \"{name}\" in {}", options.config.display())).into());
    }
    crate::allow_many_files();
    let chosen: Vec<&SwitchSource> = config
        .switches
        .iter()
        .filter(|one| options.switches.is_empty() || options.switches.contains(&one.name))
        .collect();
    let progress = ProgressBar::new(chosen.len() as u64)
        .with_style(ProgressStyle::with_template("{spinner} {bar:40} {pos} of {len} switches, {elapsed}")?);
    progress.enable_steady_tick(Duration::from_millis(200));
    if progress.is_hidden() && !chosen.is_empty() {
        terminal::remark!("Watching the switches for {} each, {AT_ONCE} at a time.", text::duration(options.duration));
    }
    let tunnels = Arc::new(Tunnels::default());
    let listening = listen_for_tunnels(&config, &chosen, &tunnels);
    let flows = OptionFuture::from(config.flow_listen.map(|address| flows::Listening::start(&config, address))).await;
    let examine = async |switch: &SwitchSource| {
        if let (Some(_), Err(why)) = (switch.target.tunnel(), &listening) {
            let text = format!(
                "not checked, since it dials in and doctor {why:#}. If the server is running, ask `reconcile status`"
            );
            return (checks::unchecked(switch, text), None);
        }
        let target = Target { interval: switch.target.interval.min(Duration::from_secs(1)), ..switch.target.clone() };
        let feed = Feed::by(Arc::clone(&tunnels)).with_indexes(flows.is_some());
        let seen = observe(&target, feed, tokio::time::sleep(options.duration)).await;
        progress.inc(1);
        let mut checkup = checks::check(switch, &seen, config.timing);
        checkup.notes.extend(flows.iter().flatten().filter_map(|flows| flows.compare(&config, &switch.name, &seen)));
        (checkup, Some(seen.ports.outlets()))
    };
    let (examined, database): (Vec<_>, _) =
        tokio::join!(stream::iter(chosen).map(examine).buffer_unordered(AT_ONCE).collect(), database(&config));
    progress.finish_and_clear();
    let outlets: Outlets =
        examined.iter().filter_map(|(one, ports)| Some((one.name.clone(), ports.clone()?))).collect();
    let mut switches: Vec<Checkup> = examined.into_iter().map(|(one, _)| one).collect();
    switches.sort_by(|a, b| a.name.cmp(&b.name));
    for found in Heard::new(&outlets, &Agents::new()).disagreements(&config.topology) {
        let (switch, port) = found.port.split_once(':').unwrap_or_default();
        let note = Note {
            check: "links",
            level: Level::Warning,
            text: format!("{port}, in the link {}: {}", found.link, found.what),
        };
        switches.iter_mut().find(|one| one.name == switch).into_iter().for_each(|one| one.notes.push(note.clone()));
    }
    let exporting = match flows {
        Some(Ok(listening)) => Ok(listening.status()),
        Some(Err(_)) => ask(&config).await.map(|status| status.flows.unwrap_or_default()),
        None => Ok(Default::default()),
    };
    let (mut by_switch, flows) =
        exporting.map_or_else(|why| (Default::default(), vec![flows::unchecked(&why)]), flows::notes);
    switches.iter_mut().for_each(|one| one.notes.extend(by_switch.remove(&one.name).unwrap_or_default()));
    let failed =
        switches.iter().map(Checkup::level).chain([database.level]).filter(|&level| level == Level::Failed).count();
    let findings = Findings { ok: failed == 0, database, flows, switches };
    if json { print_json(&findings) } else { print(&render(&findings)) }?;
    if failed > 0 {
        bail!("{} failed", count(failed, "check"));
    }
    Ok(())
}
