//! Finds the switch whose name a host's is a slip away from, without comparing every host with every switch.

use std::collections::HashMap;

/// One slip apart, or the same but that one has its domain.
fn is_like(one: &str, other: &str) -> bool {
    let is_short_for = |short: &str, long: &str| long.split_once('.').is_some_and(|(first, _)| first == short);
    strsim::osa_distance(one, other) <= 1 || is_short_for(one, other) || is_short_for(other, one)
}

/// The name, the name without its domain, and the name without each of its letters. Names that are alike have one in common.
fn stems(name: &str) -> impl Iterator<Item = String> {
    let without = |(at, letter): (usize, char)| [&name[..at], &name[at + letter.len_utf8()..]].concat();
    let whole = [Some(name), name.split_once('.').map(|(first, _)| first)].into_iter().flatten();
    whole.map(String::from).chain(name.char_indices().map(without))
}

pub struct Lookalikes<'a>(HashMap<String, Vec<&'a str>>);

impl<'a> Lookalikes<'a> {
    pub fn of(names: impl IntoIterator<Item = &'a String>) -> Self {
        let mut by_stem: HashMap<String, Vec<&str>> = HashMap::new();
        for name in names {
            stems(&name.to_lowercase()).for_each(|stem| by_stem.entry(stem).or_default().push(name));
        }
        Self(by_stem)
    }

    /// The first in order of their names, in any case of letters.
    pub fn find(&self, name: &str) -> Option<&'a str> {
        let name = name.to_lowercase();
        let near = stems(&name).filter_map(|stem| self.0.get(&stem)).flatten();
        near.copied().filter(|known| is_like(&known.to_lowercase(), &name)).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_what_comparing_with_every_name_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut name =
            || -> String { (0..random.usize(2..7)).map(|_| ['a', 'b', 'B', 'é', '.'][random.usize(..5)]).collect() };
        let known: std::collections::BTreeSet<String> = (0..40).map(|_| name()).collect();
        let lookalikes = Lookalikes::of(&known);
        let mut found = 0;
        for wanted in (0..2000).map(|_| name()) {
            let slowly = known.iter().find(|one| is_like(&one.to_lowercase(), &wanted.to_lowercase()));
            assert_eq!(lookalikes.find(&wanted), slowly.map(String::as_str), "{wanted}");
            found += usize::from(slowly.is_some());
        }
        assert!((200..1900).contains(&found), "{found}");
    }
}
