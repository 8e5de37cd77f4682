//! Gives a simulated fleet to a real server.
//!
//! Agents' reports go over gRPC. A switch cannot stream the past over gNMI, so its reports are copied into the
//! database, packed as the server would have packed them.

use std::fmt::Write;

use anyhow::{Result, ensure};
use ledger::ports::{PortSamples, SwitchReport};

use super::{Fleet, SITES, WINDOW};
use crate::product::Server;
use crate::sandbox::Sandbox;

impl Fleet {
    /// The server's configuration. Its switches count as the profile `openconfig` says, with counters up to 30 s old.
    pub fn configuration(&self) -> Result<String> {
        ensure!(self.framing == 4 && self.cache <= 30.0, "no profile fits this fleet's switches");
        let mut text = format!(
            "listen = \"127.0.0.1:0\"\nagent_listen = \"127.0.0.1:0\"\nwindow = \"{WINDOW}s\"\n[[link]]\nname = \"ny-chi\"\nends = [\"ny-sw:Wan1\", \"chi-sw:Wan1\"]\n"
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
        Ok(text)
    }

    /// There must be an agent that reports throughout, for whose reports the server makes its partitions.
    pub fn feed(&self, sandbox: &Sandbox, server: &Server) -> Result<()> {
        for (number, device) in self.devices.iter().enumerate().filter(|(_, device)| device.has_agent) {
            server.upload(&device.name, self.agent(number))?;
        }
        let mut script =
            String::from("CREATE TEMP TABLE fed (name text, start timestamptz, body text);\nCOPY fed FROM STDIN;\n");
        for (site, name) in SITES.iter().enumerate() {
            let ports = self.switch(site);
            for window in 0..ports[0].samples.len() {
                let one = |port: &PortSamples| PortSamples {
                    samples: vec![port.samples[window]],
                    name: port.name.clone(),
                    labels: port.labels.clone(),
                };
                let span = self.span(window as f64 * WINDOW..(window + 1) as f64 * WINDOW);
                let packed = wire::switch::pack(&SwitchReport { span, ports: ports.iter().map(one).collect() });
                write!(script, "{name}-sw\t{}\t", span.start)?;
                packed.iter().try_for_each(|byte| write!(script, "{byte:02x}"))?;
                script.push('\n');
            }
        }
        script += "\\.\nINSERT INTO sources (name, kind) SELECT DISTINCT name, 'switch' FROM fed ON CONFLICT DO NOTHING;
            INSERT INTO switch_reports SELECT start, 1, 0, id, decode(body, 'hex') FROM fed JOIN sources USING (name);\n";
        let path = sandbox.folder.join("switches.sql");
        std::fs::write(&path, script)?;
        let psql = sandbox.launch("psql").args("-Xq -v ON_ERROR_STOP=1 -U reconcile -d postgres -h");
        psql.arg(Server::data_dir(sandbox).join("postgres")).arg("-f").arg(path).start()?.finish().map(drop)
    }
}
