//! Which devices to count on, so that a frame that passes a VLAN, a bond and a NIC is counted once.

use std::collections::BTreeSet;

use crate::links::{Kind, Link};

fn find(links: &[Link], index: Option<u32>) -> Option<&Link> {
    links.iter().find(|link| Some(link.index) == index)
}

/// The devices directly beneath `link` that lead to the wire.
fn beneath<'a>(links: &'a [Link], link: &Link) -> Vec<&'a Link> {
    let members = links.iter().filter(|member| member.controller == Some(link.index));
    match link.kind {
        Kind::Bond => members.collect(),
        // A veth on a bridge leads to a container, unless it is all that the bridge has.
        Kind::Bridge => {
            members.filter(|member| matches!(member.kind, Kind::Physical | Kind::Bond | Kind::Child)).collect()
        }
        Kind::Child => find(links, link.parent).into_iter().collect(),
        _ => Vec::new(),
    }
}

/// The lowest devices under `link`, or itself.
pub fn lowest(links: &[Link], link: &Link) -> BTreeSet<u32> {
    let (mut found, mut seen, mut next) = (BTreeSet::new(), BTreeSet::new(), vec![link]);
    while let Some(link) = next.pop() {
        let below = beneath(links, link);
        if below.is_empty() && link.kind != Kind::Bond {
            found.insert(link.index);
        }
        next.extend(below.into_iter().filter(|lower| seen.insert(lower.index)));
    }
    found
}

/// Every NIC. A namespace that has none, such as a container's, is counted on its veths.
pub fn physical(links: &[Link]) -> BTreeSet<u32> {
    // Hyper-V passes a virtual function's frames through its synthetic NIC as well.
    let doubled = |link: &Link| find(links, link.controller).is_some_and(|upper| upper.kind == Kind::Physical);
    let of_kind = |kind| links.iter().filter(move |link| link.kind == kind && !doubled(link)).map(|link| link.index);
    let nics: BTreeSet<u32> = of_kind(Kind::Physical).collect();
    if nics.is_empty() { of_kind(Kind::Veth).collect() } else { nics }
}

/// The device `index` and all that are stacked on it, whose addresses are therefore reached through it.
pub fn with_uppers(links: &[Link], index: u32) -> BTreeSet<u32> {
    let (mut found, mut next) = (BTreeSet::new(), vec![index]);
    while let Some(index) = next.pop() {
        if found.insert(index) {
            next.extend(find(links, Some(index)).and_then(|link| link.controller));
            next.extend(
                links.iter().filter(|link| link.kind == Kind::Child && link.parent == Some(index)).map(|l| l.index),
            );
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A bridge on a VLAN on a bond of two NICs, a container's veth, and a Hyper-V pair.
    fn host() -> Vec<Link> {
        let link = |index, kind, controller, parent| Link { index, kind, controller, parent, ..Link::default() };
        vec![
            link(2, Kind::Physical, Some(4), None),
            link(3, Kind::Physical, Some(4), None),
            link(4, Kind::Bond, None, None),
            link(5, Kind::Child, Some(6), Some(4)),
            link(6, Kind::Bridge, None, None),
            link(7, Kind::Veth, Some(6), None),
            link(8, Kind::Physical, None, None),
            link(9, Kind::Physical, Some(8), None),
        ]
    }

    #[test]
    fn only_devices_that_each_see_a_frame_once_are_counted_on() {
        let links = host();
        assert_eq!(physical(&links), [2, 3, 8].into());
        for upper in &links[2..5] {
            assert_eq!(lowest(&links, upper), [2, 3].into());
        }
    }

    #[test]
    fn a_nic_answers_for_the_addresses_of_everything_on_it() {
        assert_eq!(with_uppers(&host(), 3), [3, 4, 5, 6].into());
    }
}
