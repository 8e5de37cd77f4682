//! `reconcile probe`: one switch's counters, with no server.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{ArgGroup, Args, ValueEnum};
use ledger::model::counters::known_rise;
use ledger::model::port_sample::{Field, Neighbour, latest};
use ledger::model::text::{self, fit};
use ledger::model::traffic::{Rate, total};
use serde::Serialize;
use switch_clients::feed::Feed;
use switch_clients::gnmi::{self, Fingerprint, Login, Tls, Trust};
use switch_clients::observe::{Observed, observe};
use switch_clients::profile::Profile;
use switch_clients::snmp::{self, AuthProtocol, PrivProtocol};
use switch_clients::target::{Protocol, Target, check_address};
use terminal::{print, print_json, units};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum TlsMode {
    Verify,
    Off,
}

#[derive(Args)]
#[command(group(ArgGroup::new("address").required(true)), group(ArgGroup::new("secret")))]
pub struct Options {
    /// The switch's gNMI address
    #[arg(long, value_name = "HOST:PORT", value_parser = check_address, group = "address")]
    gnmi: Option<String>,
    /// The switch's SNMP address, instead of --gnmi
    #[arg(long, value_name = "HOST:PORT", value_parser = check_address, group = "address", requires = "secret")]
    snmp: Option<String>,
    /// The kind of switch, which says how to query it and how it counts bytes [default: detected]
    #[arg(long, value_name = "NAME", value_parser = Profile::named)]
    profile: Option<&'static Profile>,
    /// How often to ask for samples
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = units::duration)]
    interval: Duration,
    #[arg(long = "for", value_name = "DURATION", default_value = "10s", value_parser = units::duration)]
    duration: Duration,
    #[command(flatten, next_help_heading = "gNMI")]
    by_gnmi: ByGnmi,
    #[command(flatten, next_help_heading = "SNMP")]
    by_snmp: BySnmp,
}

#[derive(Args)]
#[group(conflicts_with = "snmp")]
struct ByGnmi {
    /// [default: verify]
    #[arg(long, value_name = "MODE")]
    tls: Option<TlsMode>,
    /// The CA that signed the switch's certificate [default: the system's CAs]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Trust only the certificate with this SHA-256, instead of a CA
    #[arg(long, value_name = "HEX", value_parser = Fingerprint::parse, conflicts_with = "ca_file")]
    fingerprint: Option<Fingerprint>,
    /// The name on the switch's certificate [default: the switch's address]
    #[arg(long, value_name = "NAME")]
    tls_name: Option<String>,
    /// A client certificate to present to the switch
    #[arg(long, value_name = "FILE", requires = "key_file")]
    cert_file: Option<PathBuf>,
    #[arg(long, value_name = "FILE", requires = "cert_file")]
    key_file: Option<PathBuf>,
    #[arg(long, value_name = "NAME", requires = "password_file")]
    username: Option<String>,
    #[arg(long, value_name = "FILE", requires = "username")]
    password_file: Option<PathBuf>,
}

#[derive(Args)]
#[group(conflicts_with = "gnmi")]
struct BySnmp {
    /// A file with the community, for SNMP v2c
    #[arg(long, value_name = "FILE", group = "secret")]
    community_file: Option<PathBuf>,
    /// The user, for SNMP v3
    #[arg(long, value_name = "NAME", group = "secret", requires = "snmp_auth_file")]
    snmp_user: Option<String>,
    /// The v3 authentication protocol [default: sha]
    #[arg(long, value_name = "HASH", value_parser = snmp::authentication, requires = "snmp_user")]
    snmp_auth: Option<AuthProtocol>,
    #[arg(long, value_name = "FILE", requires = "snmp_user")]
    snmp_auth_file: Option<PathBuf>,
    /// The v3 privacy protocol [default: aes]
    #[arg(long, value_name = "CIPHER", value_parser = snmp::privacy, requires = "snmp_privacy_file")]
    snmp_privacy: Option<PrivProtocol>,
    #[arg(long, value_name = "FILE", requires = "snmp_user")]
    snmp_privacy_file: Option<PathBuf>,
    /// The version 3 context, such as a VRF's [default: none]
    #[arg(long, value_name = "NAME", value_parser = snmp::context, requires = "snmp_user", conflicts_with = "community_file")]
    snmp_context: Option<String>,
}

impl Options {
    fn protocol(&self) -> Protocol {
        let (gnmi, snmp) = (&self.by_gnmi, &self.by_snmp);
        if let Some(file) = &snmp.community_file {
            return Protocol::Snmp(snmp::Access::Community(file.clone()));
        } else if let Some((name, file)) = snmp.snmp_user.clone().zip(snmp.snmp_auth_file.clone()) {
            let privacy =
                snmp.snmp_privacy_file.clone().map(|key| (snmp.snmp_privacy.unwrap_or(PrivProtocol::Aes128), key));
            return Protocol::Snmp(snmp::Access::User {
                name,
                authentication: (snmp.snmp_auth.unwrap_or(AuthProtocol::Sha1), file),
                privacy,
                context: snmp.snmp_context.clone().unwrap_or_default(),
            });
        }
        let tls = Tls {
            trust: gnmi.fingerprint.clone().map_or(Trust::Authority(gnmi.ca_file.clone()), Trust::Pinned),
            name: gnmi.tls_name.clone(),
            identity: gnmi.cert_file.clone().zip(gnmi.key_file.clone()),
        };
        let login = gnmi
            .username
            .clone()
            .zip(gnmi.password_file.clone())
            .map(|(username, password_file)| Login { username, password_file });
        Protocol::Gnmi(gnmi::Access { tls: (gnmi.tls != Some(TlsMode::Off)).then_some(tls), login, tunnel: None })
    }
}

/// Raw counters are text, because JSON's numbers cannot hold them all.
#[derive(Serialize)]
struct QueueSummary {
    name: String,
    octets: Option<String>,
    dropped_packets: Option<String>,
}

#[derive(Serialize)]
struct PortSummary {
    name: String,
    in_octets: Option<String>,
    out_octets: Option<String>,
    in_bytes: Option<u64>,
    out_bytes: Option<u64>,
    speed_bps: Option<u64>,
    up: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lag: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    neighbours: Vec<Neighbour>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    queues: Vec<QueueSummary>,
}

fn summarise(seen: &Observed) -> Vec<PortSummary> {
    let port = |(name, outlet): (String, ledger::topology::discovery::Outlet)| {
        let (state, queues) = seen.ports.details(&name);
        let raw = |field| latest(seen.samples.get(&name)?, field).map(|value| value.to_string());
        let queue = |(name, queue): (String, switch_clients::news::Queue)| QueueSummary {
            name,
            octets: queue.octets.map(|value| value.to_string()),
            dropped_packets: queue
                .drops
                .iter()
                .any(Option::is_some)
                .then(|| total(queue.drops.into_iter().flatten()).to_string()),
        };
        PortSummary {
            in_octets: raw(Field::InOctets),
            out_octets: raw(Field::OutOctets),
            in_bytes: known_rise(&seen.stretches(&name, Field::InOctets)),
            out_bytes: known_rise(&seen.stretches(&name, Field::OutOctets)),
            speed_bps: state.get(Field::Speed),
            up: state.get(Field::Up).map(|up| up == 1),
            description: outlet.description,
            // An aggregate whose members are not known is marked with its own name.
            lag: outlet.lag.filter(|lag| *lag != name),
            neighbours: outlet.neighbours,
            queues: queues.into_iter().map(queue).collect(),
            name,
        }
    };
    let mut ports: Vec<PortSummary> = seen.ports.outlets().into_iter().map(port).collect();
    // Ethernet2 before Ethernet10.
    let numbers = |name: &str| {
        name.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect::<Vec<u64>>()
    };
    ports.sort_by_cached_key(|port| {
        (port.name.chars().take_while(|c| !c.is_ascii_digit()).collect::<String>(), numbers(&port.name))
    });
    ports
}

fn render(title: &str, ports: &[PortSummary]) -> String {
    let mut rows = vec![
        ["PORT", "STATE", "SPEED", "IN", "OUT", "IN COUNTER", "OUT COUNTER", "LEADS TO"].map(String::from).to_vec(),
    ];
    rows.extend(ports.iter().map(|port| {
        let neighbours = port.neighbours.iter().filter_map(|one| one.system.clone().or(one.chassis.clone()));
        let leads_to: Vec<String> = neighbours.chain(port.lag.iter().map(|lag| format!("in {lag}"))).collect();
        let cells = [
            Some(fit(&port.name, 28)),
            port.up.map(|up| if up { "up" } else { "down" }.into()),
            port.speed_bps.map(|speed| text::rate(Rate(speed))),
            port.in_bytes.map(text::volume),
            port.out_bytes.map(text::volume),
            port.in_octets.clone(),
            port.out_octets.clone(),
            Some(fit(&leads_to.join(", "), 36)),
        ];
        cells.map(|cell| cell.unwrap_or_else(|| "unknown".into())).to_vec()
    }));
    format!(
        "{title}, {}; IN and OUT are the traffic during the probe\n\n{}",
        text::count(ports.len(), "port"),
        text::table(&rows, &[2, 3, 4, 5, 6])
    )
}

pub async fn probe(options: &Options, json: bool) -> Result<()> {
    let address = options.gnmi.clone().or(options.snmp.clone()).unwrap_or_default();
    let target = Target {
        address: address.clone(),
        protocol: options.protocol(),
        profile: options.profile,
        cache_age: None,
        interval: options.interval,
    };
    let end = tokio::time::timeout(options.duration, terminal::stop_signal()?);
    let seen = observe(&target, Feed::default(), async { _ = end.await }).await;
    let (ports, profile) = (summarise(&seen), &target.profile_or(seen.health.detected).name);
    if ports.is_empty() {
        bail!("{address}: {}", seen.failure());
    }
    seen.failures.iter().for_each(|failure| tracing::warn!("{address}: {}", text::printable(&failure.to_string())));
    seen.health.warnings.iter().for_each(|warning| tracing::warn!("{address}: {}", text::printable(warning)));
    if seen.has_one_sample() && options.duration > options.interval {
        tracing::warn!(
            "{address}: only one sample came, so its traffic is unknown; some switches take 60 s for one: try --for 70s"
        );
    }
    if seen.is_full {
        tracing::warn!("stopped early, at the limit of {} samples", switch_clients::observe::MAX_SAMPLES);
    }
    if json {
        return print_json(&serde_json::json!({ "profile": profile, "ports": ports }));
    }
    print(&render(&format!("{address}  profile {profile}"), &ports))
}
