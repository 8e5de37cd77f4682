//! Gives a simulated fleet to a real server.
//!
//! Agents' reports go over gRPC. A switch cannot stream the past over gNMI, so its reports are copied into the
//! database, packed as the server would have packed them.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ledger::ports::{Labels, PortSamples, SwitchReport};
use ledger::time::{Span, Time};

use super::{Fleet, Record, SITES, WINDOW};
use crate::product::{Server, upload};
use crate::sandbox::Sandbox;

const STORE: &str = "
    INSERT INTO sources (name, kind) SELECT DISTINCT name, 'switch' FROM fed WHERE name NOT IN (SELECT name FROM sources);
    INSERT INTO switch_reports SELECT start, 1, row_number() OVER (), id, decode(body, 'hex') FROM fed JOIN sources USING (name);
    UPDATE sources SET first_start = least(first_start, first), last_end = greatest(last_end, last), heard_at = now()
    FROM (SELECT name, min(start) AS first, max(start) + '10 s' AS last FROM fed GROUP BY name) AS all_fed
    WHERE all_fed.name = sources.name;
    INSERT INTO slots_due (slot) SELECT DISTINCT date_bin('5 min', start, 'epoch') FROM fed
    ON CONFLICT (slot) DO UPDATE SET mark = slots_due.mark + 1;
";

impl Fleet {
    /// The server's configuration. Its switches count as the profile `openconfig` says, with counters up to 30 s old.
    pub fn configuration(&self) -> Result<String> {
        ensure!(self.framing == 4 && self.cache <= 30.0, "no profile fits this fleet's switches");
        let mut text = format!(
            "simulated = true\nlisten =  \"127.0.0.1:0\"\nagent_listen = \"127.0.0.1:0\"\nwindow = \"{WINDOW}s\"\n[[link]]\nname = \"ny-chi\"\nends = [\"ny-sw:Wan1\", \"chi-sw:Wan1\"]\n"
        );
        for (site, n) in SITES.iter().zip(18..) {
            writeln!(text, "[[site]]\nname = \"{site}\"\nprefixes = [\"198.{n}.0.0/16\"]")?;
            writeln!(
                text,
                "[[switch]]\nname = \"{site}-sw\"\nsite = \"{site}\"\ngnmi = \"127.0.0.1:1\"\ntls = \"off\""
            )?;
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
        let script = self.record().feed(&server.agents_url, self.span(0.0..self.length))?;
        psql(&Server::data_dir(sandbox), &(script + &rewind(self.start)))
    }
}

/// SQL that has the server look for findings again from `start`.
pub fn rewind(start: Time) -> String {
    format!("BEGIN; UPDATE watch SET looked_at = '{start}', last_finding = 0; DELETE FROM findings; COMMIT;\n")
}

/// Runs a script in a server's private database.
pub fn psql(data_dir: &Path, script: &str) -> Result<()> {
    let mut psql = Command::new("psql");
    psql.args("-Xq -v ON_ERROR_STOP=1 -U reconcile -d postgres -h".split(' ')).arg(data_dir.join("postgres"));
    let mut psql = psql
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .context("cannot run psql; apt-get install postgresql-client")?;
    let written = psql.stdin.take().context("psql takes no input")?.write_all(script.as_bytes());
    ensure!(psql.wait()?.success(), "psql failed");
    Ok(written?)
}

impl Record<'_> {
    /// Uploads the agents' reports of `time`, and returns the SQL that adds the switches'.
    pub fn feed(&self, agents_url: &str, time: Span) -> Result<String> {
        for (number, reports) in &self.agents {
            let [first, last] = [time.start, time.end].map(|at| reports.partition_point(|one| one.span.start < at));
            upload(agents_url, &self.fleet.devices[*number].name, reports[first..last].iter().cloned())?;
        }
        let (mut script, window) = (
            String::from("CREATE TEMP TABLE fed (name text, start timestamptz, body text);\nCOPY fed FROM STDIN;\n"),
            Duration::from_secs_f64(WINDOW),
        );
        for (ports, name) in self.switches.iter().zip(SITES) {
            let [first, last] = [time.start, time.end].map(|at| ports[0].samples.partition_point(|one| one.at < at));
            for place in first..last {
                let labels = |port: &PortSamples| if place % 6 == 0 { port.labels.clone() } else { Labels::default() };
                let one = |port: &PortSamples| PortSamples {
                    samples: vec![port.samples[place]],
                    name: port.name.clone(),
                    labels: labels(port),
                };
                let start = ports[0].samples[place].at.floor(window).max(self.fleet.start);
                let packed = wire::switch::pack(&SwitchReport {
                    span: Span::new(start, start + window),
                    ports: ports.iter().map(one).collect(),
                });
                writeln!(script, "{name}-sw\t{start}\t{}", hex::encode(packed))?;
            }
        }
        Ok(script + "\\.\n" + STORE)
    }
}
