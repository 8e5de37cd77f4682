//! A digest of each key of a configuration, by which servers see where theirs differ without telling what they hold.

use std::collections::{BTreeMap, BTreeSet};

use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// Each machine may have its own addresses and certificates. The files that are included count by what they hold.
fn may_differ(key: &str) -> bool {
    key.ends_with("listen") || key.ends_with("tls") || ["database_url", "include"].contains(&key)
}

/// Comments, spacing and the order of keys make no difference.
fn add(digest: &mut Context, value: &DeValue) {
    match value {
        DeValue::Array(items) => items.iter().for_each(|item| add(digest, item.get_ref())),
        DeValue::Table(table) => {
            let sorted: BTreeMap<&str, _> = table.iter().map(|(key, value)| (key.get_ref().as_ref(), value)).collect();
            for (key, value) in sorted {
                digest.update(format!("{key:?}=").as_bytes());
                add(digest, value.get_ref());
            }
            digest.update(b";");
        }
        plain => digest.update(format!("{plain:?}").as_bytes()),
    }
}

/// By the key, as it is written.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Digests(BTreeMap<String, String>);

impl Digests {
    pub(super) fn of(documents: &[Spanned<DeTable>]) -> Self {
        let mut all = BTreeMap::new();
        let keys = documents.iter().flat_map(|document| document.get_ref().iter());
        for (key, value) in keys.filter(|(key, _)| !may_differ(key.get_ref())) {
            let written = match (key.get_ref(), value.get_ref()) {
                (key, DeValue::Array(_)) => format!("[[{key}]]"),
                (key, DeValue::Table(_)) => format!("[{key}]"),
                (key, _) => key.to_string(),
            };
            add(all.entry(written).or_insert_with(|| Context::new(&SHA256)), value.get_ref());
        }
        Self(all.into_iter().map(|(key, digest)| (key, hex::encode(digest.finish()))).collect())
    }

    pub fn differences(&self, other: &Self) -> Vec<String> {
        let keys: BTreeSet<&String> = self.0.keys().chain(other.0.keys()).collect();
        keys.into_iter().filter(|key| self.0.get(*key) != other.0.get(*key)).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(texts: &[&str]) -> Digests {
        Digests::of(&texts.iter().map(|text| DeTable::parse(text).unwrap()).collect::<Vec<_>>())
    }

    #[test]
    fn each_key_that_differs_is_named_but_not_how_it_is_written_or_a_machines_own() {
        let one = of(&[
            "listen = 'a'\nwindow = '5s'\n[webhook]\nurl = 'x'\n[[site]]\nname = 'ny'\nk = 1\n[[site]]\nname = 'chi'",
        ]);
        let same = [
            "# Ours\nwindow=\"5s\"\nlisten = 'b'\ninclude = ['more']\nwebhook = { url = 'x' }\n[[site]]\nk = 1\nname = 'ny'",
            "[[site]]\nname = 'chi'",
        ];
        assert_eq!(one.differences(&of(&same)), [""; 0]);
        let other = of(&["window = '5s'\nretention = '1h'\n[[site]]\nname = 'ny'\n[[site]]\nk = 1\nname = 'chi'"]);
        assert_eq!(one.differences(&other), ["[[site]]", "[webhook]", "retention"]);
    }
}
