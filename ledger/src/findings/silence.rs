//! Silences, which keep findings from paging, and accepted gaps. Both always expire.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::time::{Span, Time};
use crate::samples::books::Books;
use crate::topology::{Bundle, End, Link, Port, Topology};

pub const EVERYTHING: &str = "all";

/// These are stored as JSON: add fields with defaults, and rename none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Silence {
    /// Such as `S-7`.
    pub id: String,
    /// `all`, or `site:`, `switch:`, `host:` or `link:` and a name.
    pub scope: String,
    pub start: Time,
    pub end: Time,
    /// If set, this accepts a link's gap up to that rate, and silences nothing else.
    pub ceiling_bps: Option<u64>,
    /// The end that an accepted gap's direction starts at; `None` for both.
    pub from: Option<String>,
    pub reason: String,
    pub by: String,
    pub made_at: Time,
}

impl Silence {
    pub fn span(&self) -> Span {
        Span::new(self.start, self.end)
    }

    pub fn mutes(&self, scopes: &[String]) -> bool {
        self.ceiling_bps.is_none() && (self.scope == EVERYTHING || scopes.contains(&self.scope))
    }

    pub fn accepts(&self, scopes: &[String], from: &str, bits_a_second: u64, now: Time) -> bool {
        self.ceiling_bps >= Some(bits_a_second)
            && self.span().contains(now)
            && scopes.contains(&self.scope)
            && self.from.as_ref().is_none_or(|own| own == from)
    }
}

fn of_end(topology: &Topology, end: &End) -> impl Iterator<Item = String> + use<> {
    let own = match end {
        End::Switch(port) => Some(format!("switch:{}", port.device)),
        End::Host(port) => Some(format!("host:{}", port.device)),
        End::Site(_) | End::Unknown => None,
    };
    own.into_iter().chain(topology.site_of_end(end).map(|site| format!("site:{site}")))
}

pub fn of_link(topology: &Topology, bundle: &Bundle) -> Vec<String> {
    let names = [&bundle.name].into_iter().chain(bundle.members.iter().map(|link| &link.name));
    let book = topology.fabric.led_out_by(&bundle.members[0]).and_then(|group| topology.name_of_uplinks(group));
    let names = names
        .chain(bundle.members.iter().filter_map(|link| link.bundle.as_ref().filter(|_| book.is_some())))
        .chain(&book);
    let ends = bundle.members.iter().flat_map(|link| &link.ends).flat_map(|end| of_end(topology, end));
    names.map(|name| format!("link:{name}")).chain(ends).collect()
}

/// Those of one member, and its bundle's name.
pub fn of_member(topology: &Topology, bundle: &Bundle, link: &Link) -> Vec<String> {
    let mut scopes = of_link(topology, &link.clone().into());
    scopes.push(format!("link:{}", bundle.name));
    scopes
}

pub fn of_host(books: &Books, host: &str) -> Vec<String> {
    let mut scopes = vec![format!("host:{host}")];
    for interface in books.roster.get(host).iter().flat_map(|known| &known.interfaces) {
        let port = Port { device: host.into(), name: interface.name.clone() };
        scopes.extend(
            books.topology.link_at(&port).iter().flat_map(|link| of_link(books.topology, &(*link).clone().into())),
        );
        scopes.extend(books.topology.site_of_interface(&port, &interface.addresses).map(|site| format!("site:{site}")));
    }
    scopes
}

/// The names among `scopes` that are of this sort, such as `switch`.
pub fn named<'a>(scopes: &'a [String], sort: &'a str) -> impl Iterator<Item = &'a str> {
    scopes.iter().filter_map(move |scope| scope.strip_prefix(sort)?.strip_prefix(':'))
}
