//! Everything that describes the network, in the order in which its parts refer to one another.

use ledger::topology::Topology;

use super::names::{Once, label, name};
use super::reader::Table;
use super::{Config, links, services, sites, switches};

fn read_teams(top: &mut Table, config: &mut Config) {
    let (mut names, mut users) = (Once::default(), Once::default());
    for mut table in top.sections("team") {
        table.require("name", "\"vision\"");
        let team = name(&mut table, "the team", &mut names).unwrap_or_default();
        for user in table.items("users", label) {
            users.add(table.file, "the user", &user);
            config.teams.insert(user.value, team.clone());
        }
    }
}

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
    read_teams(top, config);
}
