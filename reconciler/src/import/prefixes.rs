//! Sites' prefixes may nest in an inventory, where the longest wins. In the configuration they may not overlap.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

/// Each prefix, with the sites that it is given to.
pub type Owners = BTreeMap<IpNet, BTreeSet<String>>;

fn without(whole: IpNet, holes: &[IpNet]) -> Vec<IpNet> {
    let inside: Vec<IpNet> = holes.iter().copied().filter(|hole| whole.contains(hole)).collect();
    if inside.is_empty() {
        vec![whole]
    } else if inside.contains(&whole) {
        Vec::new()
    } else {
        whole.subnets(whole.prefix_len() + 1).into_iter().flatten().flat_map(|half| without(half, &inside)).collect()
    }
}

/// The parts of a site's prefix that no other site has. A default route means everything else, so it stays whole.
pub fn own_parts(owners: &Owners, site: &str, prefix: IpNet) -> Vec<IpNet> {
    let inside = owners.range(prefix..).take_while(|(other, _)| prefix.contains(*other));
    let others = inside.filter(|(_, sites)| sites.iter().any(|other| other != site)).map(|(other, _)| *other);
    without(prefix, &others.filter(|other| prefix.prefix_len() > 0 || *other == prefix).collect::<Vec<_>>())
}

/// `prefix` and each that it lies in, but for a default route.
pub fn around(prefix: IpNet) -> impl Iterator<Item = IpNet> {
    std::iter::successors(Some(prefix), IpNet::supernet).filter(move |wider| wider.prefix_len() > 0 || *wider == prefix)
}
