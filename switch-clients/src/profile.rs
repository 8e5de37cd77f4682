//! The differences between kinds of switch, which are data in `profiles.toml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use ledger::model::port_sample::Habits;
use ledger::model::traffic::{Framing, FramingDoubt};
use serde::{Deserialize, Serialize};

/// What can be asked of a switch apart from the rest, so that a model that it lacks costs only its own data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    Counters,
    State,
    Speed,
    Description,
    Lag,
    Lldp,
    Queues,
    /// Asked for only where flows are collected.
    Index,
}

impl Stream {
    pub fn words(self) -> &'static str {
        match self {
            Self::Counters => "counters",
            Self::State => "port state",
            Self::Speed => "speeds",
            Self::Description => "descriptions",
            Self::Lag => "LAG members",
            Self::Lldp => "LLDP",
            Self::Queues => "queue drops",
            Self::Index => "ifIndexes",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Timestamps {
    #[default]
    Read,
    LastChange,
}

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    pub name: String,
    pub port: u16,
    signs: Vec<String>,
    snmp_signs: Vec<String>,
    pub(crate) encodings: Vec<String>,
    pub(crate) origins: Vec<String>,
    pub(crate) shares_connection: bool,
    pub(crate) counts_by_alias: bool,
    pub(crate) has_tables: bool,
    shortest_interval_s: u64,
    cache_age_s: u64,
    snmp_cache_age_s: u64,
    pub(crate) timestamps: Timestamps,
    pub(crate) omits_zeros: bool,
    framing: i32,
    framing_range: [i32; 2],
    padded: bool,
    wire_overhead: u32,
    nominal_speed: bool,
    /// Each has lists of paths, to be tried in turn.
    pub streams: BTreeMap<Stream, Vec<Vec<String>>>,
}

fn overlay(base: &toml::Table, own: &toml::Table) -> toml::Table {
    let mut whole = base.clone();
    for (key, value) in own {
        let tables = base.get(key).and_then(toml::Value::as_table).zip(value.as_table());
        whole.insert(key.clone(), tables.map_or_else(|| value.clone(), |(base, own)| overlay(base, own).into()));
    }
    whole
}

static PROFILES: LazyLock<Vec<Profile>> = LazyLock::new(|| {
    let file: BTreeMap<String, Vec<toml::Table>> =
        toml::from_str(include_str!("../profiles.toml")).expect("it is tested");
    file["profile"].iter().map(|own| overlay(&file["profile"][0], own).try_into().expect("it is tested")).collect()
});

impl Profile {
    pub fn standard() -> &'static Self {
        &PROFILES[0]
    }

    pub fn all() -> &'static [Self] {
        &PROFILES
    }

    /// In any case, with or without its maker: `IOS-XR`, `arista_eos`, `Nokia SR Linux`.
    pub fn named(name: &str) -> Result<&'static Self, String> {
        let plain = name.to_lowercase().replace([' ', '-', '_'], "");
        let bare = ["arista", "cisco", "juniper", "nokia", "nvidia"].iter().find_map(|maker| plain.strip_prefix(maker));
        PROFILES.iter().find(|profile| profile.name == bare.unwrap_or(&plain)).ok_or_else(|| {
            let names: Vec<&str> = PROFILES.iter().map(|profile| profile.name.as_str()).collect();
            format!("there is no profile \"{name}\"; the profiles are {}", names.join(", "))
        })
    }

    fn showing(text: &str, signs: fn(&Self) -> &[String]) -> &'static Self {
        let text = text.to_lowercase();
        PROFILES
            .iter()
            .find(|profile| signs(profile).iter().any(|sign| text.contains(sign)))
            .unwrap_or(Self::standard())
    }

    /// From the names and organisations of the models that a switch has.
    pub fn of_models(models: &str) -> &'static Self {
        Self::showing(models, |profile| &profile.signs)
    }

    pub fn of_snmp_description(description: &str) -> &'static Self {
        Self::showing(description, |profile| &profile.snmp_signs)
    }

    pub fn habits(&self, by_snmp: bool) -> Habits {
        Habits {
            cache_age: Duration::from_secs(if by_snmp { self.snmp_cache_age_s } else { self.cache_age_s }),
            framing: Framing { per_frame: self.framing, padded: self.padded },
            framing_doubt: FramingDoubt {
                fewer: self.framing.abs_diff(self.framing_range[0]),
                more: self.framing.abs_diff(self.framing_range[1]),
            },
            wire_overhead: self.wire_overhead,
            nominal_speed: self.nominal_speed,
            shortest_interval: Duration::from_secs(if by_snmp { 0 } else { self.shortest_interval_s }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_linux_profile_counts_as_a_hosts_interface_does_and_the_default_as_hardware_does() {
        assert_eq!(Profile::named("linux").unwrap().habits(false), Habits::LINUX);
        assert_eq!(Profile::standard().habits(false).framing, Framing { per_frame: 4, padded: true });
    }

    #[test]
    fn each_profiles_framing_is_within_its_range() {
        for Profile { name, framing, framing_range: [least, most], .. } in Profile::all() {
            assert!((least..=most).contains(&framing), "{name}");
        }
    }

    #[test]
    fn each_profile_is_known_by_its_models_and_by_its_usual_names() {
        for (model, name) in [
            ("openconfig-lldp OpenConfig working group", "OpenConfig"),
            ("arista-intf-augments Arista Networks", "arista_eos"),
            ("junos-conf-root Juniper Networks, Inc.", "Junos"),
            ("Cisco-IOS-XR-infra-statsd-oper Cisco Systems, Inc.", "IOS-XR"),
            ("Cisco-NX-OS-device Cisco Systems, Inc.", "cisco-nxos"),
            ("urn:srl_nokia/interfaces:srl_nokia-interfaces Nokia", "Nokia SR Linux"),
            ("nokia-state Nokia", "SR OS"),
            ("sonic-db SONiC", "SONiC"),
            ("nvidia-if-ethernet-ext NVIDIA", "Cumulus"),
        ] {
            assert_eq!(
                Profile::of_models(&format!("openconfig-interfaces\n{model}")).name,
                Profile::named(name).unwrap().name
            );
        }
    }
}
