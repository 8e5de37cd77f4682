//! What services say that they moved, and for whom. It divides their claims, and never adds to them.

mod alone;
mod divide;
mod rows;

use std::net::IpAddr;
use std::time::Duration;

use crate::model::time::Span;

/// The longest time that one figure may cover.
pub const LONGEST: Duration = Duration::from_hours(1);
/// How far beyond a span the points of a counter are needed, and so the longest time between two of them.
pub const REACH: Duration = Duration::from_mins(10);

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
