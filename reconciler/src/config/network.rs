//! Everything that describes the network, in the order in which its parts refer to one another.

use ledger::topology::Topology;

use super::reader::Table;
use super::{Config, links, services, sites, switches};

pub fn read(top: &mut Table, config: &mut Config) {
    let so_far = |config: &Config| Topology::of(config.entries.iter().map(|dated| dated.entry.clone()));
    let behind = sites::read(top, config);
    let switches = switches::read(top, config);
    let links = links::read(top, config, &switches);
    switches::read_ports(top, config, &switches);
    services::read(top, config);
    let cabling = so_far(config);
    sites::check_behind(top.file, config, &cabling, &behind);
    links::check_subinterfaces(top.file, &cabling, &links);
    links::check_bundles(top.file, &cabling, &links);
    links::read_routes(top, config, &cabling);
    config.topology = so_far(config);
    links::warn_of_unjudged(top.file, &config.topology, &links);
}
