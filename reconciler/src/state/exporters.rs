//! Which switch each flow datagram is from. Those of any other sender are only counted.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ledger::model::text::{count, some_of};
use ledger::model::time::Time;

use super::exporter::Exporter;
use crate::answers::flows::{FlowStatus, UnknownExporter};
use crate::config::Config;

const MAX_STRANGERS: usize = 20;
/// For the datagrams of all the switches whose flows other servers store.
const STANDBY_BYTES: usize = 128 << 20;
const REMEMBERED: Duration = Duration::from_mins(10);

type Shared = Arc<Mutex<Exporter>>;

#[derive(Default)]
struct Known {
    by_name: BTreeMap<String, Shared>,
    /// Several switches can be read at one address.
    by_address: HashMap<IpAddr, Vec<(String, Shared)>>,
    strangers: BTreeMap<IpAddr, UnknownExporter>,
    unknown_datagrams: u64,
    /// With when the count last rose.
    overflowed: Option<(u32, Time)>,
}

#[derive(Default)]
pub struct Exporters(Mutex<Known>);

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Exporters {
    /// `read_at` has the addresses that each switch is read at. A switch that stays keeps all that it has.
    pub fn expect(&self, config: &Config, read_at: &BTreeMap<String, Vec<IpAddr>>) {
        let known = &mut *lock(&self.0);
        let mut before = std::mem::take(&mut known.by_name);
        known.by_address.clear();
        let is_taken = |address: &&IpAddr| config.switches.iter().any(|one| one.flows.exporter == Some(**address));
        for switch in &config.switches {
            let exporter = before.remove(&switch.name).unwrap_or_else(|| {
                Arc::new(Mutex::new(Exporter::new(switch.flows, config.timing.window, terminal::now())))
            });
            lock(&exporter).settings = switch.flows;
            lock(&exporter).room = STANDBY_BYTES / config.switches.len();
            lock(&exporter).set_window(config.timing.window);
            let own = read_at.get(&switch.name).filter(|_| switch.flows.exporter.is_none()).into_iter().flatten();
            for &address in switch.flows.exporter.iter().chain(own.filter(|address| !is_taken(address))) {
                known.by_address.entry(address).or_default().push((switch.name.clone(), Arc::clone(&exporter)));
            }
            known.by_name.insert(switch.name.clone(), exporter);
        }
        known.strangers.retain(|address, _| known.by_address.get(address).is_none_or(|all| all.len() > 1));
    }

    pub fn all(&self) -> BTreeMap<String, Shared> {
        lock(&self.0).by_name.clone()
    }

    /// The switches whose flows come to this server.
    pub fn heard_lately(&self, now: Time) -> BTreeSet<String> {
        self.all().into_iter().filter(|(_, one)| lock(one).is_heard(now)).map(|(name, _)| name).collect()
    }

    /// `overflowed` is the socket's count of the datagrams that it has dropped.
    pub fn receive(&self, from: IpAddr, datagram: &[u8], overflowed: u32, now: Time) {
        let mut known = lock(&self.0);
        if overflowed > known.overflowed.map_or(0, |(count, _)| count) {
            known.overflowed = Some((overflowed, now));
        }
        if let Some([(_, exporter)]) = known.by_address.get(&from).map(Vec::as_slice) {
            return lock(exporter).receive(datagram, now);
        }
        known.unknown_datagrams += 1;
        known.strangers.retain(|_, one| now.since(one.last_heard) < REMEMBERED);
        if known.strangers.len() < MAX_STRANGERS || known.strangers.contains_key(&from) {
            let own =
                known.strangers.entry(from).or_insert(UnknownExporter { address: from, datagrams: 0, last_heard: now });
            own.datagrams += 1;
            own.last_heard = now;
        }
    }

    pub fn status(&self, listen: SocketAddr, now: Time) -> FlowStatus {
        let known = lock(&self.0);
        let strangers = || known.strangers.values().filter(|one| now.since(one.last_heard) < REMEMBERED);
        let stranger = |one: &UnknownExporter| {
            let sent = format!("{} from {} ignored", count(one.datagrams, "datagram"), one.address);
            match known.by_address.get(&one.address) {
                Some(all) => format!(
                    "{sent}, since {} are all read at that address; give the one that sent them a flow_exporter",
                    some_of(all.iter().map(|(name, _)| name))
                ),
                None => format!(
                    "{sent}, since that is no switch's address; if it is one's, set flow_exporter = \"{}\" in its [[switch]]",
                    one.address
                ),
            }
        };
        let overflow = known.overflowed.filter(|(_, at)| now.since(*at) < REMEMBERED).map(|(dropped, _)| {
            format!(
                "{} came faster than they could be read; raise net.core.rmem_max, or sample less often",
                count(dropped, "datagram")
            )
        });
        let exporters: Vec<_> = known.by_name.iter().filter_map(|(name, one)| lock(one).status(name, now)).collect();
        let silence = (exporters.is_empty() && known.unknown_datagrams == 0)
            .then(|| format!("nothing has come to {listen}; point the switches' export at it, and open that UDP port"));
        FlowStatus {
            listen: listen.to_string(),
            unknown_datagrams: known.unknown_datagrams,
            unknown_exporters: strangers().cloned().collect(),
            overflowed_datagrams: known.overflowed.map_or(0, |(count, _)| count.into()),
            problems: strangers().map(stranger).chain(overflow).chain(silence).collect(),
            exporters,
        }
    }
}
