//! What services say that they moved, and for whom. It divides their claims, and never adds to them.

mod alone;
mod divide;
mod rows;

use std::net::IpAddr;
use std::time::Duration;

pub(crate) use alone::Said;
pub(crate) use divide::COUNTED_LATE;
use serde::{Deserialize, Serialize};

use crate::owner::{Kind, Owner};
use crate::time::Span;

/// The longest time that one figure may cover.
pub const LONGEST: Duration = Duration::from_hours(1);
/// How far beyond a span the points of a counter are needed, and so the longest time between two of them.
pub const REACH: Duration = Duration::from_mins(10);

/// A program that moves bytes for others. Whichever of `uid`, `program` and `unit` it has must all fit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Service {
    pub name: String,
    pub uid: Option<u32>,
    pub program: Option<String>,
    pub unit: Option<String>,
    /// Of its hosts that have no agent and are on no known port.
    pub site: Option<String>,
}

impl Service {
    pub(crate) fn is(&self, owner: &Owner) -> bool {
        // "mirrord.py" for "python3 mirrord.py", and "mirror" for "mirror.service".
        let program = self
            .program
            .as_ref()
            .map(|name| owner.program.as_ref().is_some_and(|own| own == name || own.rsplit(' ').next() == Some(name)));
        let unit = self.unit.as_ref().map(|name| {
            owner.unit.as_ref().is_some_and(|own| own == name || own.strip_suffix(".service") == Some(name))
        });
        let fits = [self.uid.map(|uid| owner.uid == Some(uid)), program, unit];
        owner.kind == Kind::Process
            && owner.through.is_none()
            && fits.contains(&Some(true))
            && !fits.contains(&Some(false))
    }
}

/// What a figure is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Labels {
    pub host: String,
    pub received: bool,
    pub user: Option<String>,
    pub job: Option<String>,
    pub dataset: Option<String>,
    pub peer: Option<IpAddr>,
    pub peer_site: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Point {
    /// An index into its batch's labels.
    pub labels: usize,
    /// Stands for all that the service tells its figures apart by, which may be more than the labels.
    pub series: u64,
    /// A counter's is empty if it does not say when it began.
    pub span: Span,
    /// Of payload.
    pub bytes: u64,
    pub cumulative: bool,
}

/// Points as they came. Of two with the same series and time, the later batch's stands.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Batch {
    pub labels: Vec<Labels>,
    pub points: Vec<Point>,
}

/// A service's payload one way on one host, as the kernel saw it and as it says itself.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reckoning {
    pub kernel: Vec<(Span, u64)>,
    pub reported: Vec<(Span, u64)>,
}
