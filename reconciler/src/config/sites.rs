//! The sites, and where their addresses are.

use ipnet::IpNet;
use ledger::topology::history::Dated;
use ledger::topology::{Entry, Topology};

use super::Config;
use super::names::{Once, name, one_of, well_formed};
use super::reader::{At, File, Table};

fn prefix(text: &str) -> Result<IpNet, String> {
    let prefix: IpNet = text
        .trim()
        .parse()
        .map_err(|_| format!("\"{text}\" is not a prefix, such as 198.18.1.0/24 or 2001:db8:1::/48"))?;
    if prefix == prefix.trunc() {
        Ok(prefix)
    } else {
        Err(format!("{text} has bits set beyond its length; did you mean {}?", prefix.trunc()))
    }
}

fn refuse_overlaps(file: &File, mut prefixes: Vec<(IpNet, usize, String)>) {
    prefixes.sort_by_key(|&(prefix, line, _)| (prefix.network(), prefix.prefix_len(), line));
    let mut around: Option<&(IpNet, usize, String)> = None;
    for entry @ (prefix, line, site) in &prefixes {
        // A default route is "everything else", and overlaps only another default route.
        match around.filter(|(outer, ..)| outer.contains(prefix) && (outer.prefix_len() > 0 || outer == prefix)) {
            Some((outer, first, other)) if other != site => {
                let hint = if outer == prefix { "; if both sites share it, move it to a [[subnet]]" } else { "" };
                file.refuse(
                    *line,
                    format!("{prefix} overlaps {outer} of site {other}, on {}{hint}", file.place(*first)),
                );
            }
            Some(_) => {}
            None => around = Some(entry),
        }
    }
}

/// A site that is behind another is reached by that one's links alone.
pub fn check_behind(file: &File, config: &Config, topology: &Topology, behind: &[(String, At<String>)]) {
    let has_links = |site: &str| {
        topology.links().iter().flat_map(|link| &link.ends).any(|end| topology.site_of_end(end) == Some(site))
    };
    for (site, At { value: front, line }) in behind {
        let cause = match one_of("site", &config.sites, front) {
            Err(cause) => cause,
            Ok(_) if front == site => "a site cannot be behind itself".into(),
            Ok(_) if let Some(first) = topology.behind.get(front) => {
                format!("{front} is itself behind {first}; name that")
            }
            Ok(_) if has_links(site) => format!("{site} has links of its own; remove those, or this"),
            Ok(_) => continue,
        };
        file.refuse(*line, format!("behind: {cause}"));
    }
}

/// Returns each site that is behind another, with that one.
pub fn read(top: &mut Table, config: &mut Config) -> Vec<(String, At<String>)> {
    let (mut names, mut placed, mut behind) = (Once::default(), Vec::new(), Vec::new());
    for mut table in top.sections("site") {
        table.require("name", "\"ny\"");
        let name = name(&mut table, "the site", &mut names).unwrap_or_default();
        let [prefixes, translated] = ["prefixes", "translated"].map(|key| table.items(key, prefix));
        placed.extend(prefixes.iter().chain(&translated).map(|prefix| (prefix.value, prefix.line, name.clone())));
        let [prefixes, translated] =
            [prefixes, translated].map(|list| list.into_iter().map(|prefix| prefix.value).collect());
        config.add(&mut table, Entry::Site { name: name.clone(), prefixes, translated });
        if let Some(front) = table.text("behind", well_formed) {
            let entry = Entry::Behind { site: name.clone(), front: front.value.clone() };
            config.entries.push(Dated { entry, since: config.entries.last().and_then(|site| site.since) });
            behind.push((name, front));
        }
    }
    config.sites = names.0.into_keys().collect();
    refuse_overlaps(top.file, placed.clone());
    let mut stretched: Vec<(IpNet, usize)> = Vec::new();
    for mut table in top.sections("subnet") {
        table.require("prefix", "\"198.18.9.0/24\"");
        table.require("sites", "[\"ny\", \"chi\"]");
        let (subnet, listed) =
            (table.text("prefix", prefix), table.list("sites", |text| one_of("site", &config.sites, text)));
        let Some((At { value: prefix, line }, listed)) = subnet.zip(listed) else {
            table.time("since");
            continue;
        };
        let mut sites: Vec<String> = listed.value.iter().flatten().map(|site| site.value.clone()).collect();
        sites.sort();
        sites.dedup();
        if sites.len() < 2 && listed.value.iter().all(Option::is_some) {
            table
                .file
                .refuse(listed.line, "sites: a stretched subnet has two or more; one site's belongs in its prefixes");
        }
        // It may lie inside a site's wider prefix, but no site can have a part of it to itself.
        let inner =
            placed.iter().filter(|(other, ..)| prefix.contains(other)).map(|(other, first, _)| (*other, *first));
        let mut clashes = inner
            .chain(stretched.iter().copied().filter(|(other, _)| other.contains(&prefix) || prefix.contains(other)));
        if let Some((other, first)) = clashes.next() {
            table.file.refuse(line, format!("{prefix} overlaps {other}, on {}", table.file.place(first)));
        }
        stretched.push((prefix, line));
        config.add(&mut table, Entry::Stretched { prefix, sites });
    }
    behind
}
