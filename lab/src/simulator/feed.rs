//! Gives a simulated fleet to a real server.
//!
//! Agents' reports go over gRPC. A switch cannot stream the past over gNMI, so its reports are copied into the
//! database, packed as the server would have packed them.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::Write as _;
use std::iter::Peekable;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ledger::model::host_sample::HostReport;
use ledger::model::port_sample::{Labels, PortSamples, SwitchReport};
use ledger::model::time::{Span, Time};

use super::{Device, Fleet, SITES, WINDOW};
use crate::harness::product::{Server, upload};
use crate::harness::sandbox::Sandbox;
use crate::harness::waiting::pause;

/// It takes the servers' lock for making partitions. On Citus the two can deadlock, and unlike a server this does not try again.
const STORE: &str = "
    SELECT pg_advisory_lock(x'7265636f6e000001'::bigint);
    INSERT INTO sources (name, kind) SELECT DISTINCT name, 'switch' FROM fed WHERE name NOT IN (SELECT name FROM sources);
    INSERT INTO switch_reports SELECT start, 1, row_number() OVER (), id, decode(body, 'hex') FROM fed JOIN sources USING (name);
    UPDATE sources SET first_start = least(first_start, first), last_end = greatest(last_end, last), heard_at = now(), ports = seen
    FROM (SELECT name, max(ports) AS seen, min(start) AS first, max(start) + '10 s' AS last FROM fed GROUP BY name) AS all_fed
    WHERE all_fed.name = sources.name;
    INSERT INTO minutes_due (minute, shard, due_at) SELECT minute, -1, now() FROM generate_series(
        (SELECT date_trunc('minute', min(start) - interval '20 s') FROM fed), (SELECT least(max(start) + '1 min', now()) FROM fed), '1 min'
    ) AS minute;
";

impl Fleet {
    /// The server's configuration.
    pub fn configuration(&self) -> Result<String> {
        let profile = if (self.framing, self.cache) == (0, 0.0) { "linux" } else { "openconfig" };
        ensure!(
            profile == "linux" || (self.framing == 4 && self.cache <= 30.0),
            "no profile fits this fleet's switches"
        );
        let mut text = format!(
            "simulated = true\nlisten = \"127.0.0.1:0\"\nagent_listen = \"127.0.0.1:0\"\nwindow = \"{WINDOW}s\"\n[[link]]\nname = \"ny-chi\"\nends = [\"ny-sw:Wan1\", \"chi-sw:Wan1\"]\n"
        );
        for (site, n) in SITES.iter().zip(18..) {
            writeln!(text, "[[site]]\nname = \"{site}\"\nprefixes = [\"198.{n}.0.0/16\"]")?;
        }
        for (name, site) in self.switch_names() {
            writeln!(text, "[[switch]]\nname = \"{name}\"\nsite = \"{site}\"\nprofile = \"{profile}\"")?;
            writeln!(text, "gnmi = \"127.0.0.1:1\"\ntls = \"off\"")?;
        }
        for (number, device) in self.devices.iter().enumerate().filter(|(_, device)| device.appliance) {
            let (at, name, address) = (self.port(number), &device.name, self.address(number));
            writeln!(
                text,
                "[[port]]\nat = \"{at}\"\nrole = \"appliance\"\nname = \"{name}\"\nteam = \"storage\"\naddresses = [\"{address}\"]"
            )?;
        }
        self.cables().try_for_each(|(host, port)| writeln!(text, "[[link]]\nends = [\"{port}\", \"{host}\"]"))?;
        Ok(text)
    }

    /// All of it, after which the server looks for findings in its time. There must be an agent that reports
    /// throughout, for whose reports the server makes its partitions.
    pub fn feed(&self, sandbox: &Sandbox, server: &Server) -> Result<()> {
        let data_dir = Server::data_dir(sandbox);
        Feeder::new(self, |_| Box::new(|_| {})).feed(&server.agents_url, &data_dir, self.time(self.length + WINDOW))?;
        psql(&data_dir, &rewind(self.start)).map(drop)
    }
}

/// SQL that has the server look for findings again from `start`.
pub fn rewind(start: Time) -> String {
    format!("BEGIN; UPDATE watch SET looked_at = '{start}', last_finding = 0; DELETE FROM findings; COMMIT;\n")
}

/// Runs a script in a server's private database, and returns what it selects, which must be little or come last.
pub fn psql(data_dir: &Path, script: &str) -> Result<String> {
    let mut psql = Command::new("psql");
    psql.args("-XAtq -v ON_ERROR_STOP=1 -U reconcile -d postgres -h".split(' ')).arg(data_dir.join("postgres"));
    let psql = psql.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
    let mut psql = psql.spawn().context("cannot run psql; apt-get install postgresql-client")?;
    let written = psql.stdin.take().context("psql takes no input")?.write_all(script.as_bytes());
    let ended = psql.wait_with_output()?;
    ensure!(ended.status.success(), "psql failed");
    written?;
    Ok(String::from_utf8(ended.stdout)?)
}

/// Adds to each of a device's reports, in order.
pub type Finish<'a> = Box<dyn FnMut(&mut HostReport) + 'a>;
type Reports<'a> = Peekable<Box<dyn Iterator<Item = HostReport> + 'a>>;

/// Feeds a fleet a part at a time, so that it can follow the clock.
pub struct Feeder<'a> {
    fleet: &'a Fleet,
    agents: Vec<(&'a str, Reports<'a>)>,
    switches: BTreeMap<String, Vec<PortSamples>>,
    until: Time,
}

impl<'a> Feeder<'a> {
    pub fn new(fleet: &'a Fleet, finish: impl Fn(usize) -> Finish<'a>) -> Self {
        let agent = |(number, device): (usize, &'a Device)| {
            let mut finish = finish(number);
            let reports: Box<dyn Iterator<Item = HostReport>> = Box::new(fleet.agent(number).map(move |mut report| {
                finish(&mut report);
                report
            }));
            (device.name.as_str(), reports.peekable())
        };
        let agents = fleet.devices.iter().enumerate().filter(|(_, device)| device.has_agent).map(agent).collect();
        Self { fleet, agents, switches: fleet.switches(), until: fleet.start }
    }

    /// All that had been reported by `until`, and has not been fed yet.
    pub fn feed(&mut self, agents_url: &str, data_dir: &Path, until: Time) -> Result<()> {
        for (name, reports) in &mut self.agents {
            pause(Duration::ZERO)?;
            upload(agents_url, name, std::iter::from_fn(|| reports.next_if(|report| report.span.end <= until)))?;
        }
        let mut all = Vec::new();
        let (window, since) = (Duration::from_secs_f64(WINDOW), std::mem::replace(&mut self.until, until));
        for (name, ports) in &self.switches {
            let [first, last] = [since, until].map(|at| ports[0].samples.partition_point(|one| one.at < at));
            for place in first..last {
                let labels = |port: &PortSamples| if place % 6 == 0 { port.labels.clone() } else { Labels::default() };
                let one = |port: &PortSamples| PortSamples {
                    samples: vec![port.samples[place]],
                    name: port.name.clone(),
                    labels: labels(port),
                };
                let start = ports[0].samples[place].at.floor(window).max(self.fleet.start);
                let report = SwitchReport {
                    span: Span::new(start, start + window),
                    ports: ports.iter().map(one).collect(),
                    routes: None,
                };
                all.push((name.clone(), report));
            }
        }
        copy_in(data_dir, all)
    }
}

/// Stores switches' reports. The server must have made partitions for their time.
pub fn copy_in(data_dir: &Path, reports: impl IntoIterator<Item = (String, SwitchReport)>) -> Result<()> {
    let mut script = String::from(
        "CREATE TEMP TABLE fed (name text, start timestamptz, ports integer, body text);\nCOPY fed FROM STDIN;\n",
    );
    for (name, report) in reports {
        writeln!(
            script,
            "{name}\t{}\t{}\t{}",
            report.span.start,
            report.ports.len(),
            hex::encode(wire::switch::pack(&report))
        )?;
    }
    psql(data_dir, &(script + "\\.\n" + STORE)).map(drop)
}

/// An SQL condition: all that starts before `time` has been summarised and folded into five minutes.
pub fn is_summarised(time: Time) -> String {
    format!(
        "NOT EXISTS (SELECT FROM minutes_due WHERE minute < '{time}') AND NOT EXISTS (SELECT FROM folds_due WHERE seconds = 300 AND start < '{time}')"
    )
}
