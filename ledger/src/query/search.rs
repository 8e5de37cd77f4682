//! What a typed or pasted text may mean. People type a port as their switch abbreviates it, and paste whole lines.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Serialize;

use super::talkers;
use crate::model::port_names;
use crate::model::port_sample::{Mac, mac};
use crate::model::text::{bounded, near_matches};
use crate::model::time::Time;
use crate::topology::Port;

const MOST: usize = 12;
/// The words of a pasted line that are read.
const WORDS: usize = 40;
/// What people write before a name, with the kinds of hit that it stands for.
const LABELS: [(&[&str], &[&str]); 16] = [
    (&["user", "uid", "userid"], &["user"]),
    (&["program", "process"], &["program"]),
    (&["job", "jobid", "job_id", "slurm_job_id"], &["job"]),
    (&["guest", "vm"], &["guest"]),
    (&["pod"], &["pod"]),
    (&["container"], &["container"]),
    (&["unit"], &["unit"]),
    (&["service"], &["service", "unit"]),
    (&["team"], &["team", "port"]),
    (&["host", "node"], &["host", "port"]),
    (&["switch"], &["switch"]),
    (&["site"], &["site"]),
    (&["link", "circuit"], &["link"]),
    (&["port", "interface", "int"], &["link", "port"]),
    (&["address", "prefix", "ip"], &["host", "port", "address", "prefix"]),
    (&["finding"], &["finding"]),
];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Hit {
    /// `finding`, `link`, `host`, `site`, `switch`, `port`, `team`, `address`, `prefix`, `user`, `program`, `job`,
    /// `guest`, `pod`, `container`, `unit`, `service` or `tunnel`.
    pub kind: String,
    pub name: String,
    /// What it was found by, if not by its name.
    pub detail: Option<String>,
    pub last_seen: Option<Time>,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Hits {
    /// The best first; at most twelve.
    pub hits: Vec<Hit>,
    /// If there are none: up to five whose names are like the text.
    pub near: Vec<Hit>,
}

/// Something that exists, with all that it can be found by.
#[derive(Clone, Debug, Default)]
pub struct Known {
    pub kind: String,
    pub name: String,
    pub aliases: Vec<String>,
    /// Switches' ports, which are found under any spelling, and without their switch.
    pub ports: Vec<Port>,
    pub addresses: Vec<IpAddr>,
    pub macs: Vec<Mac>,
    pub last_seen: Option<Time>,
    /// It is one of thousands, so a part of its name does not find it.
    pub only_whole: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Whole,
    Start,
    Part,
}

/// One name, as it was written.
#[derive(Debug)]
pub struct Term {
    /// In lower case, and without its label.
    pub name: String,
    /// Those that its label allows.
    kinds: Option<&'static [&'static str]>,
    address: Option<IpNet>,
    mac: Option<Mac>,
    /// The switch, if one is given, and the port's key.
    port: (Option<String>, String),
}

impl Known {
    pub fn new(kind: &str, name: &str) -> Self {
        Self { kind: kind.into(), name: name.into(), ..Self::default() }
    }

    fn hit(&self, detail: Option<String>) -> Hit {
        let detail = detail.filter(|detail| *detail != self.name);
        Hit { kind: self.kind.clone(), name: self.name.clone(), detail, last_seen: self.last_seen }
    }
}

/// Whether `typed` is that device's name, with or without a domain.
fn is_device(typed: &str, device: &str) -> bool {
    let is_in_a_domain = |whole: &str, short: &str| {
        whole.split_once('.').is_some_and(|(first, rest)| {
            first.eq_ignore_ascii_case(short) && rest.starts_with(char::is_alphabetic) && !rest.contains([' ', ':'])
        })
    };
    typed.eq_ignore_ascii_case(device) || is_in_a_domain(typed, device) || is_in_a_domain(device, typed)
}

impl Term {
    fn new(name: &str, kinds: Option<&'static [&'static str]>) -> Self {
        let name = bounded(name).to_lowercase();
        let with_port = name.parse::<SocketAddr>().ok().map(|socket| socket.ip().to_canonical().into());
        // "Ethernet 4" and "xe-0/0/0:1" are ports without a switch.
        let on_a_switch = name.split_once([':', ' ']).filter(|(_, port)| !port.trim().is_empty());
        Self {
            kinds,
            address: with_port.or_else(|| talkers::parse(&name)?.ok()),
            mac: mac(&name),
            port: match on_a_switch {
                Some((switch, port)) => (Some(switch.into()), port_names::key(port)),
                None => (None, port_names::key(&name)),
            },
            name,
        }
    }

    /// "Job 884213", "JobId=884213" and "pod/web-1" say what they are.
    fn labelled(text: &str) -> Option<Self> {
        let marks = [' ', ':', '=', '#', '/'];
        let (said, name) = text.split_once(marks)?;
        let (_, kinds) = LABELS.iter().find(|(words, _)| words.iter().any(|word| word.eq_ignore_ascii_case(said)))?;
        let name = name.trim_start_matches([' ', '=', '#']);
        (!name.is_empty()).then(|| Self::new(name, Some(kinds)))
    }

    pub fn allows(&self, kind: &str) -> bool {
        self.kinds.is_none_or(|kinds| kinds.contains(&kind))
    }

    /// Whether it is written as a port of that switch.
    pub fn is_on(&self, switch: &str) -> bool {
        self.port.0.as_ref().is_some_and(|typed| is_device(typed, switch))
    }

    /// A bare number is likelier a job's, unless it is said to be a finding's.
    pub fn finding(&self) -> Option<i64> {
        let is_said = self.kinds.map_or(self.name.starts_with('f'), |kinds| kinds.contains(&"finding"));
        let digits = self.name.trim_start_matches('f').trim_start_matches(['-', ' ']);
        digits.parse().ok().filter(|_| is_said && digits.bytes().all(|byte| byte.is_ascii_digit()))
    }

    fn fit_of_text(&self, text: &str) -> Option<Fit> {
        let text = text.to_lowercase();
        match text.find(&self.name)? {
            0 if text.len() == self.name.len() => Some(Fit::Whole),
            0 => Some(Fit::Start),
            _ => Some(Fit::Part),
        }
    }

    fn fit_of_port(&self, port: &Port) -> Option<Fit> {
        let (switch, key) = &self.port;
        if self.is_on(&port.device) {
            let own = port_names::key(&port.name);
            return own.starts_with(key).then_some(if own == *key { Fit::Whole } else { Fit::Start });
        }
        // Most ports differ in their last character, which is the same under every spelling.
        let may_be = self.name.bytes().last() == port.name.bytes().last().map(|last| last.to_ascii_lowercase());
        let bare = || if switch.is_some() { port_names::key(&self.name) } else { key.clone() };
        (may_be && port_names::key(&port.name) == bare()).then_some(Fit::Whole)
    }

    /// How well it fits, and what of `known` does.
    fn fit(&self, known: &Known) -> Option<(Fit, Hit)> {
        let is_a_device = matches!(known.kind.as_str(), "host" | "switch" | "port");
        let is_its_number =
            known.kind == "finding" && self.finding().is_some_and(|own| known.name == format!("F-{own}"));
        let of_name = |name: &String| match is_its_number || (is_a_device && is_device(&self.name, name)) {
            true => Some((Fit::Whole, name.clone())),
            false => Some((self.fit_of_text(name)?, name.clone())),
        };
        let names = [&known.name].into_iter().chain(&known.aliases).filter_map(of_name);
        let ports = known.ports.iter().filter_map(|port| Some((self.fit_of_port(port)?, port.to_string())));
        let addresses = known.addresses.iter().filter_map(|&own| match self.address {
            Some(address) if address == own.into() => Some((Fit::Whole, own.to_string())),
            _ => Some((self.fit_of_text(&own.to_string())?, own.to_string())),
        });
        let macs = known.macs.iter().filter(|&&own| self.mac == Some(own)).map(|_| (Fit::Whole, self.name.clone()));
        let all = names.chain(ports).chain(addresses).chain(macs);
        let fitting = all.filter(|(fit, _)| {
            !known.only_whole || *fit == Fit::Whole || known.ports.iter().any(|port| self.is_on(&port.device))
        });
        let (fit, detail) = fitting.min_by_key(|(fit, detail)| (*fit, *detail != known.name, detail.len()))?;
        Some((fit, known.hit(Some(detail))))
    }

    /// The best first.
    fn hits(&self, known: &[Known]) -> Vec<(Fit, Hit)> {
        let mut all: Vec<_> =
            known.iter().filter(|one| self.allows(&one.kind)).filter_map(|one| self.fit(one)).collect();
        all.sort_by_key(|(fit, hit)| (*fit, hit.detail.is_some()));
        // Any address may have been talked to. The host or appliance that has it comes first.
        if let Some((kind, name)) = self.address.map(talkers::written).filter(|(kind, _)| self.allows(kind)) {
            let place = all.partition_point(|(fit, _)| *fit == Fit::Whole).min(MOST / 2);
            all.insert(place, (Fit::Whole, Known::new(kind, &name).hit(None)));
        }
        all
    }
}

/// A text, read as one name and as several.
#[derive(Debug)]
pub struct Search {
    /// With its label first, if it has one: a program can be called "job runner".
    pub whole: Vec<Term>,
    /// Those that are tried, each as a whole name, if the text is none.
    pub words: Vec<Term>,
}

/// Without the quotes, brackets and stops of the sentence that it was copied from.
fn bare(text: &str) -> &str {
    let text = text.trim().trim_start_matches(['"', '\'', '`', '(', '“', '‘']);
    let text = text.trim_end_matches(['"', '\'', '`', ')', '”', '’', ',', ';', '.', '?']);
    text.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(text).trim()
}

fn words(text: &str) -> Vec<Term> {
    let mut all: Vec<Term> = Vec::new();
    let words: Vec<&str> =
        text.split([' ', '\t', '\n', ',', '@', '(', ')']).map(bare).filter(|one| !one.is_empty()).collect();
    for word in words.into_iter().take(WORDS) {
        let word = word.strip_suffix("'s").unwrap_or(word);
        // As in "ny-nas2:/data", "https://chi-gpu1/status", "NY->CHI" and "slurm-884213.out".
        let pieces = word.split(['/', ':', '=']).flat_map(|piece| piece.split("->"));
        let job = word.strip_prefix("slurm-").and_then(|rest| rest.split(['.', '_']).next());
        let is_an_address = Term::new(word, None).address.is_some();
        let parts = pieces.chain(job).filter(|part| !is_an_address && part.len() > 1);
        for term in
            Term::labelled(word).into_iter().chain([word].into_iter().chain(parts).map(|one| Term::new(one, None)))
        {
            if all.iter().all(|known| known.name != term.name) {
                all.push(term);
            }
        }
    }
    all
}

impl Search {
    /// `None` if there is nothing to look for.
    pub fn read(text: &str) -> Option<Self> {
        let text = text.trim().replace('→', "->").replace(" -> ", "->");
        let text = text.as_str();
        let name = Some(bare(text)).filter(|name| !name.is_empty()).unwrap_or(text);
        // A part of an address can end in a stop.
        let is_an_address =
            text.starts_with(|c: char| c.is_ascii_digit()) && text.matches('.').count() < 4 && text.contains('.');
        let name = if is_an_address && text.ends_with('.') { text } else { name };
        let whole = Term::labelled(name).into_iter().chain([Term::new(name, None)]).collect();
        (!name.is_empty()).then(|| Self { whole, words: words(text) })
    }

    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        self.whole.iter().chain(&self.words)
    }

    /// What the text is the name of, or a part of it.
    pub fn as_a_whole(&self, known: &[Known]) -> Vec<Hit> {
        distinct(self.whole.iter().flat_map(|term| term.hits(known)).map(|(_, hit)| hit))
    }

    /// For a text that is no name: what its words name, or else the names that are like it.
    pub fn otherwise(&self, known: &[Known]) -> Hits {
        // The switch alone is not what was meant by a port that it lacks.
        let is_a_port = known.iter().any(|one| one.kind == "switch" && self.whole[0].is_on(&one.name));
        let words = self.words.iter().filter(|_| !is_a_port || self.whole[0].name.split(' ').count() > 2);
        let named = words.flat_map(|term| term.hits(known)).filter(|(fit, _)| *fit == Fit::Whole);
        let mut named: Vec<Hit> = named.map(|(_, hit)| hit).collect();
        named.sort_by_key(|hit| hit.kind != "finding");
        if !named.is_empty() {
            return Hits { hits: distinct(named), near: Vec::new() };
        }
        let allowed = || known.iter().filter(|one| self.whole[0].allows(&one.kind));
        let names = |one: &Known| -> Vec<String> {
            let ports = one.ports.iter().filter(|port| self.whole[0].is_on(&port.device)).map(Port::to_string);
            ports.chain((!one.only_whole).then(|| one.name.clone())).collect()
        };
        let near = near_matches(&self.whole[0].name, allowed().flat_map(names)).into_iter();
        let near = near.filter_map(|name| Some(allowed().find(|one| names(one).contains(&name))?.hit(Some(name))));
        Hits { hits: Vec::new(), near: distinct(near) }
    }
}

fn distinct(hits: impl IntoIterator<Item = Hit>) -> Vec<Hit> {
    let mut all: Vec<Hit> = Vec::new();
    for hit in hits {
        if all.len() < MOST && all.iter().all(|known| (&known.kind, &known.name) != (&hit.kind, &hit.name)) {
            all.push(hit);
        }
    }
    all
}
