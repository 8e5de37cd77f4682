//! The claims on one direction of a group's uplinks, with what the switches' drops allow them.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use super::link_samples::Carries;
use crate::attribute::address_map::Census;
use crate::attribute::fabric::{Drops, Sightings, Uplinks};
use crate::attribute::link_claims::{Crossing, Scope};
use crate::balance::envelope::Envelope;
use crate::balance::evidence::dropped_within;
use crate::measure::meter::Meter;
use crate::model::port_sample::Field;
use crate::model::time::Span;
use crate::model::traffic::{Rate, add, total};
use crate::topology::fabric::{Group, GroupId};
use crate::topology::routes::NoRoute;
use crate::topology::{Bundle, End, Link};

/// What all the groups have in common.
pub struct FabricClaims<'a> {
    sightings: Sightings<'a>,
    /// The most that all switches can have dropped.
    all_drops: OnceCell<Envelope>,
}

impl<'a> FabricClaims<'a> {
    pub fn of(census: &Census<'a>, span: Span) -> Self {
        Self { sightings: Sightings::of(census, span), all_drops: OnceCell::new() }
    }

    /// A way out of the group that is none of its uplinks.
    fn other_way_out(&self, group: &Group) -> Option<NoRoute> {
        let own = group.switches.iter().filter_map(|switch| self.sightings.edges.get(switch));
        let leads_out =
            |(_, far): &&(String, Option<String>)| far.as_ref().is_none_or(|far| !group.switches.contains(far));
        let (port, far) = own.flat_map(|traffic| &traffic.unlinked).find(leads_out)?;
        Some(NoRoute::Fault(match far {
            Some(far) => {
                format!("{port} leads to {far} and is in no link; see that {far} can be read, or add a [[link]]")
            }
            None => format!("{port} is an uplink and is in no link; add its switch, or a [[link]]"),
        }))
    }

    fn drops(census: &Census, id: GroupId) -> Drops {
        let (books, mut drops) = (census.books, Drops::default());
        let fabric = &books.topology.fabric;
        for switch in fabric.groups[id].switches.iter().filter(|switch| books.switches.contains_key(*switch)) {
            let own = fabric.group_of(switch);
            for link in
                books.topology.links_of(switch).filter(|link| link.host().is_none() && fabric.led_out_by(link) == own)
            {
                let ports = link.switch_ports().filter(|port| port.device == *switch);
                let rises =
                    ports.flat_map(|port| Meter::at(books, &End::Switch(port.clone())).rises(&[Field::OutDiscards]));
                if own == Some(id) { &mut drops.own } else { &mut drops.within }.extend(rises);
            }
        }
        drops
    }

    /// An agent outside counts a host inside from afar, and any switch between the two may have dropped its bytes. No
    /// more than as many again are allowed for that, so that a drop somewhere does not excuse every gap.
    fn dropped_on_the_way(&self, census: &Census, bundle: &Bundle, crossing: &Crossing) -> Vec<(Span, u64)> {
        let mut by_window: BTreeMap<Span, u64> = BTreeMap::new();
        crossing.of_visitors.iter().for_each(|&(window, bytes)| add(by_window.entry(window).or_default(), bytes));
        let nothing = Bundle { name: bundle.name.clone(), members: Vec::new() };
        let all =
            || self.all_drops.get_or_init(|| Envelope::new(dropped_within(census.books, |_| true, &nothing), None));
        by_window.into_iter().map(|(window, bytes)| (window, bytes.min(all().most_in(window)))).collect()
    }

    /// Of what enters `bundle`, the uplinks of the group `id`, at its end `from`.
    pub fn crossing(
        &self,
        census: &Census<'a>,
        id: GroupId,
        bundle: &Bundle,
        from: usize,
        scope: Scope,
    ) -> Result<(Carries, Crossing<'a>), NoRoute> {
        let books = census.books;
        let group = &books.topology.fabric.groups[id];
        if let Some(why) = self.other_way_out(group) {
            return Err(why);
        }
        let inward = !bundle.members[0].ends[from].port().is_some_and(|port| group.switches.contains(&port.device));
        let drops = if inward { Drops::default() } else { Self::drops(census, id) };
        let speed =
            |link: &Link| link.capacity.or_else(|| link.ends.iter().find_map(|end| Meter::at(books, end).speed));
        let capacity = Rate(total(bundle.members.iter().filter_map(speed).map(|rate| rate.0)));
        let mut crossing =
            Uplinks { census, sightings: &self.sightings, group: id, inward, scope, capacity, drops: &drops }
                .crossing();
        let inside = dropped_within(books, |switch| group.switches.contains(switch), bundle);
        let outside = self.dropped_on_the_way(census, bundle, &crossing);
        let [before, after] = if inward { [outside, inside] } else { [inside, outside] };
        crossing.dropped_by_senders.extend(before);
        crossing.dropped_by_receivers.extend(after);
        Ok((Carries::Group { switches: group.switches.clone(), inward }, crossing))
    }
}
