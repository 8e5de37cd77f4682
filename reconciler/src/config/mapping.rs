//! From a metric's labels to what its figure is about.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};

use ledger::attribute::services::Labels;
use ledger::model::text::bounded;

pub enum Origin {
    /// The first of these that the point has.
    Labels(Vec<String>),
    Fixed(String),
}

pub struct Mapping {
    pub name: String,
    pub host: Origin,
    pub direction: Origin,
    pub user: Origin,
    pub job: Origin,
    pub dataset: Origin,
    pub peer: Origin,
    pub peer_site: Origin,
}

/// Whether it is received.
pub fn direction(text: &str) -> Result<bool, String> {
    let among = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text.trim()));
    let (is_in, is_out) =
        (among(&["receive", "received", "rx", "in"]), among(&["transmit", "transmitted", "send", "sent", "tx", "out"]));
    if is_in || is_out {
        Ok(is_in)
    } else {
        Err(format!("the direction \"{}\" is neither receive nor transmit", bounded(text)))
    }
}

/// As it is kept: bounded, and without the zeros that PostgreSQL refuses.
pub fn name(text: &str) -> Option<String> {
    Some(bounded(text.trim()).replace('\0', " ")).filter(|text| !text.is_empty())
}

/// An address, with or without its port.
pub fn peer(text: &str) -> Option<IpAddr> {
    text.parse()
        .ok()
        .or_else(|| text.parse::<SocketAddr>().ok().map(|both| both.ip()))
        .map(|address: IpAddr| address.to_canonical())
}

/// A count of bytes, which Prometheus and OTLP may carry as a float.
#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
pub fn bytes(value: f64) -> Result<u64, String> {
    if (0.0..1e19).contains(&value) { Ok(value.round() as u64) } else { Err(format!("{value} is no count of bytes")) }
}

impl Mapping {
    /// `host` is that of the scrape, if it is one.
    pub fn labels<'a>(
        &self,
        label: impl Fn(&str) -> Option<Cow<'a, str>>,
        host: Option<&str>,
    ) -> Result<Labels, String> {
        let value = |origin: &Origin| match origin {
            Origin::Labels(names) => names.iter().find_map(|own| name(&label(own)?)),
            Origin::Fixed(text) => Some(text.clone()),
        };
        let missing = |key: &str| format!("{} has no {key}; set {key} in its [[service.metric]]", self.name);
        Ok(Labels {
            host: value(&self.host).or(host.map(String::from)).ok_or_else(|| missing("host"))?,
            received: direction(&value(&self.direction).ok_or_else(|| missing("direction"))?)?,
            user: value(&self.user),
            job: value(&self.job),
            dataset: value(&self.dataset),
            peer: value(&self.peer).as_deref().and_then(peer),
            peer_site: value(&self.peer_site),
        })
    }
}
