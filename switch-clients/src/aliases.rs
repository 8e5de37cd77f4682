//! SONiC names a port's counters by its vendor alias, such as `etp1`, and all else by the port, such as `Ethernet0`.

use std::collections::{BTreeMap, HashMap};

use crate::gather::MAX_PORTS;
use crate::news::News;

#[derive(Debug, Default)]
pub struct Aliases {
    of_ports: BTreeMap<String, String>,
    /// `None` where several ports have the alias, so that its counters are of any one of them.
    ports: HashMap<String, Option<String>>,
}

impl Aliases {
    fn learn(&mut self, all: &[News]) {
        let said = || all.iter().filter_map(|news| Some((&news.name, news.alias.as_ref()?)));
        if said().all(|(port, alias)| self.of_ports.get(port) == Some(alias)) {
            return;
        }
        // The table comes whole, and after a breakout it has other ports.
        self.of_ports = said().take(MAX_PORTS).map(|(port, alias)| (port.clone(), alias.clone())).collect();
        self.ports.clear();
        for (port, alias) in &self.of_ports {
            self.ports.entry(alias.clone()).and_modify(|known| *known = None).or_insert_with(|| Some(port.clone()));
        }
    }

    /// Gives counters their port's own name. An alias may be the name of another port.
    pub fn resolve(&mut self, all: &mut Vec<News>) {
        self.learn(all);
        if self.ports.is_empty() {
            return;
        }
        all.retain_mut(|news| {
            if !news.has_counters() && news.queues.is_empty() {
                return true;
            }
            match self.ports.get(&news.name) {
                Some(port) => port.as_ref().map(|port| news.name.clone_from(port)).is_some(),
                // A port with no alias goes by its name.
                None => !self.of_ports.contains_key(&news.name),
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use ledger::model::port_sample::{Field, PortSample};

    use super::*;

    #[test]
    fn counters_go_to_the_port_that_has_their_name_as_its_alias_and_to_none_if_two_have() {
        let table = [("Ethernet0", "Ethernet4"), ("Ethernet4", "etp2"), ("Ethernet8", "twin"), ("Ethernet12", "twin")];
        let mut aliases = Aliases::default();
        let mut table = table.map(|(port, alias)| News { alias: Some(alias.into()), ..News::of(port) }).into();
        aliases.resolve(&mut table);
        let counted = |name| News { sample: PortSample::default().with(Field::InOctets, 1), ..News::of(name) };
        let mut counters = ["Ethernet4", "etp2", "twin", "Ethernet16", "Ethernet0"].map(counted).into();
        aliases.resolve(&mut counters);
        assert_eq!(counters, ["Ethernet0", "Ethernet4", "Ethernet16"].map(counted));
        assert_eq!(table[1].name, "Ethernet4");
    }
}
