//! A switch to read, and the loop that keeps reading it.

use std::convert::Infallible;
use std::path::Path;
use std::time::{Duration, Instant};

use ledger::model::port_sample::Habits;
use ledger::model::text::decode;
use tonic::transport::Uri;

use crate::failure::Failure;
use crate::feed::Feed;
use crate::fib::Fib;
use crate::profile::Profile;
use crate::tunnel::Identity;
use crate::{gnmi, snmp};

pub(crate) const RETRY: std::ops::Range<Duration> = Duration::from_millis(500)..Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Protocol {
    Gnmi(gnmi::Access),
    Snmp(snmp::Access),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// `host:port`, or for a switch that dials out, `tunnel` and what it is known by.
    pub address: String,
    pub protocol: Protocol,
    /// `None` to have it detected.
    pub profile: Option<&'static Profile>,
    /// How old its counters can be, if that is not as its profile says.
    pub cache_age: Option<Duration>,
    pub interval: Duration,
}

pub fn check_address(address: &str) -> Result<String, String> {
    let uri = format!("http://{address}").parse::<Uri>().ok();
    let plain = !address.contains(['/', '@', '?', '#']);
    let whole = uri.is_some_and(|uri| {
        uri.port_u16().is_some_and(|port| port > 0) && uri.host().is_some_and(|host| !host.is_empty())
    });
    if plain && whole {
        Ok(address.into())
    } else {
        Err(format!("\"{address}\" is not HOST:PORT, such as 198.18.0.11:6030 or [2001:db8::1]:6030"))
    }
}

/// Files are read at each connection, so that they can be changed.
pub(crate) fn read(path: &Path) -> Result<String, Failure> {
    let bytes =
        std::fs::read(path).map_err(|error| Failure::Settings(format!("cannot read {}: {error}", path.display())))?;
    Ok(decode(&bytes).into_owned())
}

pub(crate) fn secret(path: &Path) -> Result<String, Failure> {
    let secret = read(path)?.trim_end_matches(['\r', '\n']).to_owned();
    Some(secret)
        .filter(|secret| !secret.is_empty())
        .ok_or_else(|| Failure::Settings(format!("{} is empty", path.display())))
}

/// How often to ask for what seldom changes.
pub(crate) fn seldom(interval: Duration) -> Duration {
    (interval * 3).min(Duration::from_secs(30)).max(interval)
}

impl Target {
    pub fn is_snmp(&self) -> bool {
        matches!(self.protocol, Protocol::Snmp(_))
    }

    /// What it is known by, if it dials out.
    pub fn tunnel(&self) -> Option<&Identity> {
        if let Protocol::Gnmi(access) = &self.protocol { access.tunnel.as_ref() } else { None }
    }

    pub fn profile_or(&self, detected: Option<&'static Profile>) -> &'static Profile {
        self.profile.or(detected).unwrap_or(Profile::standard())
    }

    pub fn habits(&self, detected: Option<&'static Profile>) -> Habits {
        let habits = self.profile_or(detected).habits(self.is_snmp());
        Habits { cache_age: self.cache_age.unwrap_or(habits.cache_age), ..habits }
    }

    /// Reads its ports into `feed`, connecting again after every failure.
    pub async fn follow(&self, feed: &Feed) -> Infallible {
        let mut pause = RETRY.start;
        let mut memory = gnmi::Memory::default();
        loop {
            let started = Instant::now();
            let Err(failure) = match &self.protocol {
                Protocol::Gnmi(access) => Box::pin(gnmi::session(self, access, &mut memory, feed)).await,
                Protocol::Snmp(access) => Box::pin(snmp::session(self, access, feed)).await,
            };
            pause = if started.elapsed() > RETRY.end { RETRY.start } else { pause };
            // Waiting for a switch to dial in costs nothing.
            pause = if matches!(failure, Failure::NoTunnel(_)) { Duration::ZERO } else { pause.max(RETRY.start) };
            feed.lock().health.failure = Some(failure);
            feed.lock().fib = Fib::default();
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            pause = (pause * 2).min(RETRY.end);
        }
    }
}
