//! A host's vitals and facts. Each message has the fields of the ledger's type, so one macro converts them all.

use std::net::IpAddr;
use std::time::Duration;

use ledger::model::host_health::{self, Event, Facts, Set, Signal, Table};
use ledger::model::owner::Owner;
use ledger::model::text::bounded;
use ledger::model::time::{Span, Time};

use crate::host::{decode_owner, encode_owner};
use crate::{addresses, proto};

/// No list is longer than this, and no text than that. Agents send far less.
const MAX_ITEMS: usize = 1024;
const MAX_TEXT: usize = 512;
pub const MAX_FACTS: usize = 48;

/// A value of the ledger's that travels as `Wire`. Times are relative to the report's `start`.
pub(crate) trait Carried: Sized {
    type Wire;
    fn encode(&self, start: Time) -> Self::Wire;
    /// `None` if this release cannot know what it means.
    fn decode(wire: Self::Wire, start: Time) -> Option<Self>;
}

macro_rules! carried {
    ($own:ty => $wire:ty, |$value:ident, $start:pat_param| $encode:expr, $decode:expr) => {
        impl Carried for $own {
            type Wire = $wire;

            fn encode(&self, $start: Time) -> $wire {
                let $value = self;
                $encode
            }

            fn decode($value: $wire, $start: Time) -> Option<Self> {
                $decode
            }
        }
    };
}

/// Protobuf makes every field that is a message optional, so messages travel as options.
macro_rules! messages {
    ($($name:ident { $($field:ident),* })*) => {$(
        carried!(host_health::$name => Option<proto::$name>, |value, start|
            Some(proto::$name { $($field: Field::put(&value.$field, start)),* }),
            value.and_then(|value| Some(Self { $($field: Field::get(value.$field, start)?),* })));
    )*};
}

/// A field of a message: a value, an optional one or a list.
trait Field<Wire>: Sized {
    fn put(&self, start: Time) -> Wire;
    fn get(wire: Wire, start: Time) -> Option<Self>;
}

impl<T: Carried> Field<T::Wire> for T {
    fn put(&self, start: Time) -> T::Wire {
        self.encode(start)
    }

    fn get(wire: T::Wire, start: Time) -> Option<Self> {
        T::decode(wire, start)
    }
}

/// One element of a list or an option, whether `Carried` wraps it as a message or not.
trait Element<Wire>: Sized {
    fn put(&self, start: Time) -> Option<Wire>;
    fn get(wire: Wire, start: Time) -> Option<Self>;
}

impl<Wire, T: Carried<Wire = Option<Wire>>> Element<Wire> for T {
    fn put(&self, start: Time) -> Option<Wire> {
        self.encode(start)
    }

    fn get(wire: Wire, start: Time) -> Option<Self> {
        T::decode(Some(wire), start)
    }
}

macro_rules! plain_elements {
    ($($plain:ty),*) => {$(
        impl Element<$plain> for $plain {
            fn put(&self, start: Time) -> Option<$plain> {
                Some(self.encode(start))
            }

            fn get(wire: $plain, start: Time) -> Option<Self> {
                Self::decode(wire, start)
            }
        }
    )*};
}

plain_elements!(u32, u64, String);

impl<Wire, T: Element<Wire>> Field<Option<Wire>> for Option<T> {
    fn put(&self, start: Time) -> Option<Wire> {
        self.as_ref()?.put(start)
    }

    fn get(wire: Option<Wire>, start: Time) -> Option<Self> {
        Some(wire.and_then(|wire| T::get(wire, start)))
    }
}

impl<Wire, T: Element<Wire>> Field<Vec<Wire>> for Vec<T> {
    fn put(&self, start: Time) -> Vec<Wire> {
        self.iter().filter_map(|item| item.put(start)).collect()
    }

    fn get(wire: Vec<Wire>, start: Time) -> Option<Self> {
        Some(wire.into_iter().take(MAX_ITEMS).filter_map(|item| T::get(item, start)).collect())
    }
}

/// A database takes no NUL in a text.
fn text(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT)].replace('\0', "")
}

carried!(bool => bool, |value, _| *value, Some(value));
carried!(u32 => u32, |value, _| *value, Some(value));
carried!(u64 => u64, |value, _| *value, Some(value));
carried!(String => String, |value, _| text(value), Some(text(&value)));
carried!(Set => u64, |value, _| value.0, Some(Self(value)));
carried!(Signal => u32, |value, _| *value as u32, Self::from_number(value));
carried!(Event => u32, |value, _| *value as u32, Self::from_number(value));
carried!(Table => u32, |value, _| *value as u32, Self::from_number(value));
carried!(IpAddr => Option<Vec<u8>>, |value, _| Some(addresses::encode(*value)), addresses::decode(&value?).ok());
carried!(Owner => Option<proto::Owner>, |value, _| Some(encode_owner(value)), value.and_then(decode_owner));
carried!(Duration => u64, |value, _|
    u64::try_from(value.as_millis()).unwrap_or(u64::MAX),
    Some(Self::from_millis(value.min(u32::MAX.into()))));
carried!(Time => i64, |value, start|
    value.nanos().saturating_sub(start.nanos()).div_euclid(1_000_000),
    Some(Self::from_nanos(start.nanos().saturating_add(value.saturating_mul(1_000_000)))));
carried!(Span => Option<proto::Period>, |value, start|
Some(proto::Period { start: value.start.encode(start), length: value.duration().encode(start) }),
{
    let period = value?;
    let from = Time::decode(period.start, start)?;
    Some(Self::new(from, from + Duration::decode(period.length, start)?))
});

messages! {
    Vitals { watched, seen, cores, nics, rises, strains, profiles, sockets, throttles, cgroups, log, drops, levels }
    Rise { signal, counter, place, span, total, worst, packets }
    Nic { name, driver, mapped, threaded, known, speed, rises, unread, conntrack, queues, serving, bursts, mtu, far_mtu }
    Headroom { least, at, most }
    Queues { count, packets, busiest, busiest_packets }
    Serving { queue, core }
    Burst { span, outbound, in_packets, slot, peak, mean, owner, share }
    Strain { core, span, system, softirq, steal, in_kernel, waited, waiter, processed, squeezed, host_busy }
    Profile { core, span, samples, tasks }
    Task { pid, owner, samples, stacks }
    Stack { frames, samples }
    SocketDrops { span, listener, total, worst, port, pid, owner, cgroup }
    Throttle { cgroup, span, periods, throttled, quota }
    Cgroups { span, alive, dying, dying_before, parent, dying_in_parent, makers }
    Maker { path, made, owner }
    LogLine { at, event, interface, queue, core, stuck, process, pid, text, lines }
    KernelDrops {
        span, reason, traced, function, total, worst, packets, namespace, interface, outbound, peer, protocol, port,
        wanted, owner
    }
    Level { table, at, used, limit, namespace }
}

pub(crate) fn encode_facts(facts: &Facts) -> Vec<proto::Fact> {
    facts.iter().map(|(key, value)| proto::Fact { key: key.clone(), value: value.clone() }).collect()
}

pub(crate) fn decode_facts(facts: &[proto::Fact]) -> Facts {
    facts.iter().take(MAX_FACTS).map(|fact| (text(&bounded(&fact.key)), text(&bounded(&fact.value)))).collect()
}
