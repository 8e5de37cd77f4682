//! The services that say for whom they move bytes, and what their metrics mean.

use std::path::PathBuf;
use std::time::Duration;

use ledger::topology::Entry;
use ledger::topology::Service;
use reqwest::Url;

use super::mapping::{Mapping, Origin, direction};
use super::names::{Once, label, name, one_of, well_formed};
use super::reader::Table;
use super::server::between;
use super::{Config, telling};

pub struct Scrape {
    pub url: Url,
    /// The name that its agent reports under.
    pub host: String,
    pub token_file: Option<PathBuf>,
    pub every: Duration,
}

pub struct ServiceSource {
    pub name: String,
    pub uid: Option<u32>,
    pub token_file: Option<PathBuf>,
    pub metrics: Vec<Mapping>,
    pub scrapes: Vec<Scrape>,
}

fn mapping(mut table: Table, sites: &[String]) -> Mapping {
    table.require("name", "\"mirror_bytes_total\"");
    let name = table.text("name", label).map(|at| at.value).unwrap_or_default();
    let mut origin = |key, usual: &[&str], check: &dyn Fn(&str) -> Result<(), String>| {
        let parse = |text: &str| match label(text)?.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
            Some(name) => Ok(Origin::Labels(vec![name.trim().into()])),
            None => check(text.trim()).map(|()| Origin::Fixed(text.trim().into())),
        };
        table
            .text(key, parse)
            .map_or_else(|| Origin::Labels(usual.iter().map(ToString::to_string).collect()), |at| at.value)
    };
    let (any, never) =
        (|_: &str| Ok(()), |text: &str| Err(format!("write a label's name in braces, like \"{{{text}}}\"")));
    Mapping {
        name,
        host: origin("host", &["host.name"], &any),
        direction: origin("direction", &["network.io.direction", "direction"], &|text| direction(text).map(drop)),
        user: origin("user", &["user.name", "user"], &never),
        job: origin("job", &[], &never),
        dataset: origin("dataset", &["dataset"], &any),
        peer: origin("peer", &["network.peer.address", "peer"], &|text| {
            text.parse::<std::net::IpAddr>().map(drop).or_else(|_| never(text))
        }),
        peer_site: origin("peer_site", &["peer_site"], &|text| one_of("site", sites, text).map(drop)),
    }
}

fn scrape(mut table: Table, window: Duration) -> Option<Scrape> {
    table.require("url", "\"http://ny-mirror1:9400/metrics\"");
    let (url, host) =
        (table.text("url", telling::url).map(|at| at.value), table.text("host", well_formed).map(|at| at.value));
    let (token_file, every) = (table.path("token_file"), between(&mut table, "every", "1s", "5m").unwrap_or(window));
    Some(Scrape { host: host.or_else(|| Some(url.as_ref()?.host_str()?.into()))?, url: url?, token_file, every })
}

pub fn read(top: &mut Table, config: &mut Config) {
    let mut names = Once::default();
    for mut table in top.sections("service") {
        table.require("name", "\"mirror\"");
        let name = name(&mut table, "the service", &mut names).unwrap_or_default();
        let [program, unit] = ["program", "unit"].map(|key| table.text(key, label).map(|at| at.value));
        let uid = table.integer("uid", 0..=i32::MAX).map(i32::cast_unsigned);
        let site = table.text("site", |text| one_of("site", &config.sites, text)).map(|at| at.value);
        if !["uid", "program", "unit", "site"].iter().any(|key| table.has(key)) {
            table.file.refuse(
                table.line,
                "say which program it is by uid, program or unit; or, if it has no agent, give its site",
            );
        } else if name == ledger::model::owner::NFS {
            table.file.refuse(table.line, "name: NFS is the kernel's client, which needs no [[service]]");
        }
        let metrics: Vec<Mapping> =
            table.sections("metric").into_iter().map(|own| mapping(own, &config.sites)).collect();
        let scrapes: Vec<Scrape> =
            table.sections("scrape").into_iter().filter_map(|own| scrape(own, config.timing.window)).collect();
        if metrics.is_empty() && !scrapes.is_empty() {
            table
                .file
                .refuse(table.line, "it is scraped, so it needs a [[service.metric]] that says which metric to take");
        }
        config.add(&mut table, Entry::Service(Service { name: name.clone(), uid, program, unit, site }));
        config.services.push(ServiceSource { name, uid, token_file: table.path("token_file"), metrics, scrapes });
    }
}
