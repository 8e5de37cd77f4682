//! SNMP v2c and v3: IF-MIB, LLDP-MIB, LAG membership and the forwarding tables, by bulk walk. Nothing is ever set.

mod aggregates;
mod connect;
mod forwarding;
mod lldp;
mod names;
pub mod tables;
#[cfg(test)]
mod tests;
mod walk;

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use async_snmp::UdpClient;
pub use async_snmp::{AuthProtocol, PrivProtocol};
use tokio::time::{Instant, MissedTickBehavior};

use crate::failure::Failure;
use crate::feed::Feed;
use crate::now;
use crate::profile::{Profile, Stream};
use crate::target::{Target, seldom};
use names::{Holders, Names};
use tables::Table;
use walk::walk;

/// An agent that is slow with its forwarding tables is not asked for them again for this long, for the counters' sake.
const AFTER_A_FAILURE: Duration = Duration::from_mins(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    /// Version 2c: the file that holds it.
    Community(PathBuf),
    /// Version 3. Each protocol comes with the file of its password. The default context is empty.
    User {
        name: String,
        authentication: (AuthProtocol, PathBuf),
        privacy: Option<(PrivProtocol, PathBuf)>,
        context: String,
    },
}

pub fn authentication(text: &str) -> Result<AuthProtocol, String> {
    text.trim().parse().map_err(|_| format!("\"{text}\" is none of md5, sha, sha224, sha256, sha384 and sha512"))
}

/// DES is left out: it is broken, and its salts would have to be kept on disk.
pub fn privacy(text: &str) -> Result<PrivProtocol, String> {
    let protocol =
        text.trim().parse().ok().filter(|protocol| !matches!(protocol, PrivProtocol::Des | PrivProtocol::Des3));
    protocol.ok_or_else(|| {
        format!("\"{text}\" is none of aes, aes192-blumenthal, aes192-cisco, aes256-blumenthal and aes256-cisco")
    })
}

/// RFC 3411 allows a context's name 32 bytes.
pub fn context(text: &str) -> Result<String, String> {
    let name = text.trim();
    if name.len() <= 32 && !name.contains(char::is_control) {
        Ok(name.into())
    } else {
        Err(format!("{text:?} is not the name of an SNMP context, which is one line of at most 32 bytes"))
    }
}

/// Returns false if the switch did not answer.
async fn read_tables(client: &UdpClient, ports: &Table, feed: &Feed) -> bool {
    let wanted = feed.wanted.borrow().clone();
    let neighbours = if wanted.neighbours { forwarding::read_neighbours(client, ports, feed).await } else { Ok(()) };
    let routes =
        if wanted.prefixes.is_empty() { Ok(None) } else { forwarding::routes(client, ports, &wanted.prefixes).await };
    let has_answered = neighbours.is_ok() && routes.is_ok();
    let none = || Failure::Refused("its IP-FORWARD-MIB has no route to any site".into());
    let routes = routes.and_then(|fib| fib.ok_or_else(none));
    let mut received = feed.lock();
    received.health.no_routes = routes.as_ref().err().cloned();
    received.fib = routes.unwrap_or_default();
    has_answered
}

/// Nothing unless all of it was read, since a part could put a neighbour on the wrong port.
async fn read_lldp(client: &UdpClient) -> Result<Table, Failure> {
    let mut table = walk(client, &tables::NEIGHBOURS).await?;
    if tables::NEIGHBOURS.iter().any(|column| table.rows(column).next().is_some()) {
        table.extend(&walk(client, &tables::LOCAL_PORTS).await?);
    }
    Ok(table)
}

pub(crate) async fn session(target: &Target, access: &Access, feed: &Feed) -> Result<Infallible, Failure> {
    feed.lock().health.warnings.clear();
    let client = connect::open(&target.address, access).await?;
    let description = walk(&client, &[tables::SYSTEM_DESCRIPTION]).await?;
    let detected = Some(Profile::of_snmp_description(&tables::system(&description)));
    feed.lock().health.detected = detected;
    feed.lock().begin(Profile::standard(), target.interval);
    let optional = |stream, walked: Result<Table, Failure>| {
        let missing = &mut feed.lock().health.missing;
        missing.remove(&stream);
        walked.map_err(|failure| missing.insert(stream, failure)).ok()
    };
    // The two take turns, since many agents answer one request at a time.
    let (mut ticks, mut labelled, mut labels) =
        (tokio::time::interval(target.interval), None::<Instant>, Table::default());
    let mut holders = Holders::new();
    let mut tables_due = Instant::now();
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        let mut table = walk(&client, &tables::COUNTERS).await?;
        let is_due = labelled.is_none_or(|at| at.elapsed() + target.interval / 2 >= seldom(target.interval));
        if is_due {
            labelled = Some(Instant::now());
            // Some ports are named by these, so one failure must not rename them.
            labels = optional(Stream::Description, walk(&client, &tables::DESCRIPTIONS).await).unwrap_or(labels);
        }
        table.extend(&labels);
        table.holders = holders;
        holders = Names::of(&table).holders;
        let mut counted = false;
        for (at, news) in tables::counters(&table) {
            counted |= feed.lock().add(vec![news], at, now());
        }
        if !counted {
            return Err(Failure::NoCounters);
        } else if is_due {
            table.extend(&optional(Stream::Lag, walk(&client, &tables::AGGREGATES).await).unwrap_or_default());
            table.extend(&optional(Stream::Lldp, read_lldp(&client).await).unwrap_or_default());
            let (news, warnings) = tables::labels_and_warnings(&table);
            feed.lock().add(news, now(), now());
            feed.lock().health.warnings = warnings;
            if Instant::now() >= tables_due && !read_tables(&client, &table, feed).await {
                tables_due = Instant::now() + AFTER_A_FAILURE;
            }
        }
    }
}
