//! The differences between kinds of switch, which are data in `profiles.toml`.

use std::sync::LazyLock;
use std::time::Duration;

use ledger::ports::Habits;
use ledger::traffic::Framing;
use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    pub name: String,
    cache_age_s: u64,
    framing: i32,
    padded: bool,
    wire_overhead: u32,
    nominal_speed: bool,
}

static PROFILES: LazyLock<Vec<Profile>> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct File {
        profile: Vec<Profile>,
    }
    toml::from_str::<File>(include_str!("../profiles.toml")).expect("profiles.toml is tested").profile
});

impl Profile {
    pub fn standard() -> &'static Self {
        &PROFILES[0]
    }

    pub fn named(name: &str) -> Result<&'static Self, String> {
        PROFILES.iter().find(|profile| profile.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names: Vec<&str> = PROFILES.iter().map(|profile| profile.name.as_str()).collect();
            format!("there is no profile \"{name}\"; the profiles are {}", names.join(", "))
        })
    }

    pub fn habits(&self) -> Habits {
        Habits {
            cache_age: Duration::from_secs(self.cache_age_s),
            framing: Framing { per_frame: self.framing, padded: self.padded },
            wire_overhead: self.wire_overhead,
            nominal_speed: self.nominal_speed,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_linux_profile_counts_as_a_hosts_interface_does_and_the_default_as_hardware_does() {
        assert_eq!(Profile::named("linux").unwrap().habits(), Habits::LINUX);
        assert_eq!(Profile::standard().habits().framing, Framing { per_frame: 4, padded: true });
    }
}
