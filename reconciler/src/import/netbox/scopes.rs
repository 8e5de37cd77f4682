//! The site of each prefix, from its scope.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use ipnet::IpNet;
use serde_json::Value;

use super::api::{Netbox, id, word};
use crate::import::inventory::Inventory;
use crate::import::prefixes::around;

/// The slugs of the sites in each location, region or site group, by its id.
type Sites = HashMap<u64, Vec<String>>;

/// Regions and site groups nest. `key` is the one by which a site names its own.
async fn sites_within(netbox: &Netbox, list: &str, key: &str) -> Result<Sites> {
    let all = netbox.list(list, &["parent"], "").await?;
    let parents: HashMap<u64, u64> = all.iter().map(|own| (id(own), id(&own["parent"]))).collect();
    let mut sites = Sites::new();
    for site in netbox.list("dcim/sites", &["slug", key], "").await? {
        let above = std::iter::successors(Some(id(&site[key])), |own| parents.get(own).copied());
        above.take(all.len()).for_each(|own| sites.entry(own).or_default().push(word(&site["slug"]).into()));
    }
    Ok(sites)
}

async fn sites_of(netbox: &Netbox, scope_type: &str) -> Result<Sites> {
    let of_location = |location: Value| (id(&location), vec![word(&location["site"]["slug"]).into()]);
    match scope_type {
        "dcim.region" => sites_within(netbox, "dcim/regions", "region").await,
        "dcim.sitegroup" => sites_within(netbox, "dcim/site-groups", "group").await,
        "dcim.location" => {
            Ok(netbox.list("dcim/locations", &["site"], "").await?.into_iter().map(of_location).collect())
        }
        _ => Ok(Sites::new()),
    }
}

pub async fn read(netbox: &Netbox, inventory: &mut Inventory) -> Result<()> {
    let mut scopes = BTreeMap::new();
    let mut placed = Vec::new();
    let mut unplaced = Vec::new();
    for record in netbox.list("ipam/prefixes", &["prefix", "status", "scope_type", "scope", "site"], "").await? {
        let written = word(&record["prefix"]);
        let Ok(prefix) = written.parse::<IpNet>() else {
            inventory.note(written, "left out, since it is no prefix");
            continue;
        };
        let scope_type = word(&record["scope_type"]).to_owned();
        if !scopes.contains_key(&scope_type) {
            scopes.insert(scope_type.clone(), sites_of(netbox, &scope_type).await?);
        }
        // Before NetBox 4.2 a prefix had a site, and no scope.
        let site = if scope_type == "dcim.site" { &record["scope"] } else { &record["site"] };
        let within = scopes[&scope_type].get(&id(&record["scope"])).map_or(&[][..], Vec::as_slice);
        let status = word(&record["status"]["value"]);
        match site["slug"].as_str().or(ledger::only(within.iter()).map(String::as_str)) {
            _ if !["active", "container"].contains(&status) => {
                unplaced.push((prefix, format!("its status is {status}")))
            }
            Some(site) => placed.push((site.to_owned(), prefix)),
            None if scope_type.is_empty() => {
                unplaced.push((prefix, "it has no scope; give it a site in NetBox".into()))
            }
            None => unplaced.push((prefix, "its region or site group does not have exactly one site".into())),
        }
    }
    inventory.add_prefixes(&placed);
    let placed: HashSet<IpNet> = placed.into_iter().map(|(_, prefix)| prefix).collect();
    for (prefix, why) in unplaced {
        let is_covered = around(prefix).any(|wider| placed.contains(&wider));
        let note = if is_covered {
            "goes with the wider prefix that has a site".into()
        } else {
            format!("left out, since {why}")
        };
        inventory.note(&prefix.to_string(), &note);
    }
    Ok(())
}
