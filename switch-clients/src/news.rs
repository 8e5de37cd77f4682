//! What one message says of one port, by either protocol.

use std::time::Duration;

use ledger::model::port_sample::{Field, Neighbour, PortSample};

use crate::profile::Stream;

pub const DROP_PARTS: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Queue {
    pub octets: Option<u64>,
    /// Packets, by each reason that the switch counts apart.
    pub drops: [Option<u64>; DROP_PARTS],
}

/// What is `None` is not mentioned. A text that is empty has been taken away.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct News {
    pub name: String,
    /// Without its time.
    pub sample: PortSample,
    /// Unicast, multicast and broadcast packets, in and out, for switches that give no total.
    pub by_cast: [[Option<u64>; 3]; 2],
    /// False if it is administratively down.
    pub enabled: Option<bool>,
    /// The switch's uptime when the port last went down or came up, for switches that do not count those.
    pub last_change: Option<Duration>,
    pub description: Option<String>,
    /// The vendor's name for it, if it has another.
    pub alias: Option<String>,
    pub lag: Option<String>,
    /// Its ifIndex, and those of its subinterfaces.
    pub indexes: Vec<u32>,
    /// The ids of neighbours that have left; `None` for all of them.
    pub departed: Vec<Option<String>>,
    /// Each with its id.
    pub neighbours: Vec<(String, Neighbour)>,
    pub queues: Vec<(String, Queue)>,
}

impl News {
    pub fn of(name: &str) -> Self {
        Self { name: tidy(name), ..Self::default() }
    }

    pub(crate) fn has_bytes(&self) -> bool {
        self.sample.get(Field::InOctets).or(self.sample.get(Field::OutOctets)).is_some()
    }

    /// Of the port itself, not of its queues.
    pub(crate) fn has_counters(&self) -> bool {
        self.sample.fields().any(|(field, _)| field.is_counter()) || self.by_cast != [[None; 3]; 2]
    }

    pub(crate) fn tells_of(&self, stream: Stream) -> bool {
        match stream {
            Stream::Counters => self.has_bytes(),
            Stream::State => self.sample.get(Field::Up).is_some() || self.alias.is_some(),
            Stream::Speed => self.sample.get(Field::Speed).is_some(),
            Stream::Description => self.description.is_some(),
            Stream::Lag => self.lag.is_some(),
            Stream::Lldp => !self.neighbours.is_empty(),
            Stream::Queues => !self.queues.is_empty(),
            Stream::Index => !self.indexes.is_empty(),
        }
    }

    /// Some switches send counters on any stream, asked or not. Only those of their own stream have a good time.
    pub(crate) fn forget_counters(&mut self) {
        let state = self.sample.fields().filter(|(field, _)| !field.is_counter());
        self.sample = state.fold(PortSample::default(), |sample, (field, value)| sample.with(field, value));
        self.by_cast = Default::default();
    }
}

/// A name or a label as it is kept: of a bounded length, and without padding or the zeros that PostgreSQL refuses.
pub(crate) fn tidy(text: &str) -> String {
    ledger::model::text::bounded(text.split('\0').next().unwrap_or_default().trim()).trim_end().into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_that_is_cut_at_a_space_does_not_end_in_one() {
        let start = "x".repeat(ledger::model::text::NAME_LIMIT - 1);
        assert_eq!([super::tidy(&format!("{start} y")), super::tidy(" Eth1/21\0\0x")], [&start, "Eth1/21"]);
    }
}
