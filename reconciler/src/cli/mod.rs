//! The command line.

mod access;
mod backup;
mod check;
mod client;
mod init;
mod init_addresses;
mod probe;
mod telling;
mod usage;
mod when;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};
use jiff::Zoned;
use jiff::tz::TimeZone;
use serde_json::value::RawValue;
use serde_transcode::Transcoder;
use terminal::{BadInput, print, print_json, units};

use client::Client;

use crate::api::export;
use crate::config::Config;
use crate::render;

#[derive(Parser)]
#[command(version, about = "Double-entry books for a network: who filled a link, and what nobody claims")]
pub struct Cli {
    /// Print one JSON document
    #[arg(long, global = true)]
    json: bool,
    /// Log more
    #[arg(long, short, global = true)]
    pub verbose: bool,
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    client: client::Options,
}

#[derive(Args)]
pub struct Time {
    /// now, 14:05, yesterday 14:05, 10m ago, 2026-12-15 14:05, RFC 3339, epoch seconds, or A..B [default: now]
    time: Vec<String>,
    /// Length of the span: it starts at TIME, or ends now if TIME is now
    #[arg(long = "for", value_name = "DURATION", value_parser = units::duration)]
    duration: Option<Duration>,
}

#[derive(Subcommand)]
enum Command {
    /// Say who used a link, and whether the agents' counts match the port's counter
    Explain {
        /// A link's or bundle's name, SWITCH:PORT, HOST:INTERFACE, or HOST for all its links
        link: String,
        #[command(flatten)]
        time: Time,
        /// Rows to list for each direction [default: 10, or 50 with --json]
        #[arg(long, value_name = "N")]
        rows: Option<usize>,
        /// Group the rows by this [default: a row for each owner, with a job's hosts together]
        #[arg(long, value_name = "WHAT", value_parser = ["user", "program", "job", "host", "team", "service", "port"])]
        by: Option<String>,
        /// Also print the arithmetic, from the raw counters
        #[arg(long)]
        working: bool,
    },
    /// Show the traffic of a user, program, job or pod, whom it slowed and what slowed it; or who talked to an address
    Who {
        /// A name, a number, or an IP address or prefix. If it is ambiguous, write user:NAME, program:NAME, job:NUMBER, guest:NAME or pod:NAME
        name: String,
        #[command(flatten)]
        time: Time,
    },
    #[command(flatten)]
    Usage(usage::Command),
    /// Rank the ports where a new agent would find the owners of the most bytes
    Coverage {
        #[command(flatten)]
        time: Time,
    },
    /// List the links with their load and verdicts: those that need attention first, and idle ones last
    Links {
        #[command(flatten)]
        time: Time,
        /// Only the links with an end at this site
        #[arg(long)]
        site: Option<String>,
        #[arg(long)]
        kind: Option<crate::answers::links::Sort>,
        /// Only the links of this kind, or with a port that has this role
        #[arg(long, value_parser = ["wan", "fabric", "host", "agent", "appliance", "uplink", "mirror", "other"])]
        role: Option<String>,
        /// Only the links with this text in their name or in a port's name
        #[arg(long, value_name = "TEXT")]
        name: Option<String>,
        /// Leave out the links whose only trouble is an accepted gap
        #[arg(long)]
        hide_accepted: bool,
        /// Sort by this, highest first, using each link's higher direction [default: concern, the need for attention]
        #[arg(long, value_name = "BY", value_parser = ["concern", "name", "load", "full", "loss", "gap"])]
        sort: Option<String>,
        /// Links to list; the rest are only counted [default: 30, or all with --json]
        #[arg(long, value_name = "N")]
        rows: Option<usize>,
    },
    /// Name the cause of a host's drops and resets
    Host {
        /// The host's name, as its agent reports it
        name: String,
        #[command(flatten)]
        time: Time,
    },
    /// List the hosts with the causes of their drops, over the last 7 days unless a time is given
    Hosts {
        /// Only the hosts that had this cause or are at risk of it, such as zombie_cgroups
        #[arg(long)]
        cause: Option<String>,
        /// Compare affected and unaffected hosts by image, kernel, driver, zone or a label
        #[arg(long, value_name = "FACT")]
        by: Option<String>,
        /// List only the hosts with this text in their name; the counts and groups still cover all hosts
        #[arg(long, value_name = "TEXT")]
        name: Option<String>,
        #[command(flatten)]
        time: Time,
    },
    /// List what changed in the configuration and what people did to findings, over the last 30 days unless a time is given
    Changes {
        #[command(flatten)]
        time: Time,
    },
    #[command(flatten)]
    Telling(telling::Command),
    /// Show how the server, the switches and the agents are doing
    Status {
        /// Only the switches and agents with this text in their name
        #[arg(long, value_name = "TEXT")]
        name: Option<String>,
    },
    /// Print agents' claims, port samples or flows as they were reported, one row each
    Export {
        what: export::Rows,
        #[command(flatten)]
        time: Time,
        /// Only this host or switch
        #[arg(long, value_name = "NAME")]
        source: Option<String>,
        /// [default: csv, or jsonl with --json]
        #[arg(long)]
        format: Option<export::Form>,
    },
    #[command(flatten)]
    Access(access::Command),
    /// Write a first configuration and certificates
    Init(init::Options),
    /// Run the server
    Serve {
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        /// Where the private PostgreSQL and outbox.secret live [default: /var/lib/reconcile, or ~/.local/state/reconcile if not root]
        #[arg(long, value_name = "DIR")]
        data_dir: Option<PathBuf>,
    },
    /// Find the mistakes in a configuration; connects to nothing
    Check {
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Connect to each switch and the database in a configuration, and say what is wrong and how to fix it
    Doctor(crate::doctor::Options),
    /// Convert another inventory into configuration for sites, switches and links
    Import(crate::import::Options),
    /// Read one switch's counters for a while, with no server
    Probe(Box<probe::Options>),
    /// Print the OpenAPI document of the HTTP API; needs no server
    Openapi,
    /// Write the whole database to a file, whether or not a server is running
    Backup(backup::Options),
    /// Fill an empty database from a backup
    Restore(backup::Options),
    #[command(flatten)]
    Manual(terminal::manual::Command),
}

/// The flags that were given, as parts of a query.
fn given<const N: usize>(flags: [(&'static str, &Option<String>); N]) -> Vec<(&'static str, String)> {
    flags.into_iter().filter_map(|(key, value)| Some((key, value.clone()?))).collect()
}

impl Time {
    fn query(&self) -> Result<Vec<(&'static str, String)>> {
        let text = if self.time.is_empty() { "now".into() } else { self.time.join(" ") };
        Ok(match when::parse(&text, self.duration, &Zoned::now()).map_err(BadInput)? {
            when::When::Now => Vec::new(),
            when::When::At(at) => vec![("at", at.to_string())],
            when::When::Span(start, end) => vec![("start", start.to_string()), ("end", end.to_string())],
        })
    }

    /// For a question whose default is not now, so that `now` must be passed on.
    fn explicit_query(&self) -> Result<Vec<(&'static str, String)>> {
        let query = self.query()?;
        Ok(if query.is_empty() && !self.time.is_empty() { vec![("at", terminal::now().to_string())] } else { query })
    }
}

impl Cli {
    fn client(&self) -> Result<Client> {
        Client::new(&self.client)
    }

    /// Has the server do something, and prints what came of it.
    async fn tell<T: serde::de::DeserializeOwned>(
        &self,
        route: &str,
        request: &impl serde::Serialize,
        show: impl Fn(&T) -> String,
    ) -> Result<T> {
        let raw: serde_json::Value = self.client()?.post(route, request).await?;
        let answer = T::deserialize(&raw)?;
        if self.json { print_json(&raw) } else { print(&show(&answer)) }.map(|()| answer)
    }

    /// Asks the server, and prints its JSON as it is, with any fields that this release does not know, or in words.
    async fn ask<T: serde::de::DeserializeOwned>(
        &self,
        route: &str,
        query: &[(&str, String)],
        show: impl Fn(&T) -> String,
    ) -> Result<()> {
        let client = self.client()?;
        if self.json {
            // With no tree of values between, which for every link of a large fleet would take most of a second.
            let raw: Box<RawValue> = client.get(route, query).await?;
            print_json(&Transcoder::new(&mut serde_json::Deserializer::from_str(raw.get())))
        } else {
            print(&show(&client.get(route, query).await?))
        }
    }

    pub async fn run(self) -> Result<()> {
        let zone = TimeZone::system();
        match &self.command {
            Command::Explain { link, time, rows, by, working } => {
                let mut query = time.query()?;
                query.push(("link", link.clone()));
                query.extend(rows.or((!self.json).then_some(10)).map(|rows| ("rows", rows.to_string())));
                query.extend(
                    by.clone().map(|by| ("by", by)).into_iter().chain(working.then(|| ("working", "true".into()))),
                );
                self.ask("explain", &query, |answer| render::explain(answer, &zone, terminal::now())).await
            }
            Command::Links { time, site, kind, role, name, hide_accepted, sort, rows } => {
                let mut query = time.explicit_query()?;
                query.extend(given([("site", site), ("role", role), ("name", name), ("sort", sort)]));
                query.extend(hide_accepted.then(|| ("hide_accepted", "true".into())));
                query.extend(kind.and_then(|kind| Some(("kind", kind.to_possible_value()?.get_name().into()))));
                query.extend(rows.or((!self.json).then_some(30)).map(|rows| ("limit", rows.to_string())));
                self.ask("links", &query, |links| render::links(links, &zone)).await
            }
            Command::Host { name, time } => {
                let mut query = time.query()?;
                query.push(("host", name.clone()));
                self.ask("host", &query, |answer| render::host(answer, &zone)).await
            }
            Command::Hosts { cause, by, name, time } => {
                let mut query = time.explicit_query()?;
                query.extend(given([("cause", cause), ("by", by), ("name", name)]));
                self.ask("hosts", &query, |answer| render::hosts(answer, &zone)).await
            }
            Command::Changes { time } => {
                self.ask("changes", &time.explicit_query()?, |answer| render::changes(answer, &zone)).await
            }
            Command::Who { name, time } => {
                let query = [time.query()?, vec![("name", name.clone())]].concat();
                self.ask("who", &query, |answer| render::who(answer, &zone)).await
            }
            Command::Coverage { time } => {
                self.ask("coverage", &time.query()?, |answer| render::coverage(answer, &zone)).await
            }
            Command::Usage(command) => command.run(&self, &zone).await,
            Command::Telling(command) => command.run(&self, &zone).await,
            Command::Status { name } => {
                self.ask("status", &given([("name", name)]), |answer| render::status(answer, name.as_deref())).await
            }
            Command::Serve { config, data_dir } => crate::server::serve(config, data_dir.clone()).await,
            Command::Check { config } => check::check(config, self.json),
            Command::Doctor(options) => {
                let ask = async |config: &Config| Client::new(&self.client.or_of(config))?.get("status", &[]).await;
                crate::doctor::doctor(options, self.json, ask).await
            }
            Command::Import(options) => crate::import::import(options, self.json).await,
            Command::Export { what, time, source, format } => {
                let format = format.unwrap_or(if self.json { export::Form::Jsonl } else { export::Form::Csv });
                let names = [("what", what.to_possible_value()), ("format", format.to_possible_value())];
                let mut query = time.query()?;
                query.extend(names.into_iter().filter_map(|(key, value)| Some((key, value?.get_name().into()))));
                query.extend(source.clone().map(|name| ("source", name)));
                self.client()?.download("export", &query).await
            }
            Command::Access(command) => command.run(&self, &zone).await,
            Command::Init(options) => init::init(options, self.json),
            Command::Backup(options) => options.back_up(self.json).await,
            Command::Restore(options) => options.restore(self.json).await,
            Command::Manual(command) => command.run(Self::command()),
            Command::Openapi => print_json(&crate::api::openapi()),
            Command::Probe(options) => probe::probe(options, self.json).await,
        }
    }
}
