//! Names, which must be well formed, given once, and known where they are used.

use std::collections::BTreeMap;

use ledger::model::text::{NAME_LIMIT, near_matches};

use super::reader::{At, File, Table};

/// Things that must each be given once, with the line that gave them.
pub struct Once<T>(pub BTreeMap<T, usize>);

impl<T> Default for Once<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Ord + Clone + std::fmt::Display> Once<T> {
    pub fn add(&mut self, file: &File, what: &str, item: &At<T>) {
        self.add_as(file, &format!("{what} {}", item.value), item.value.clone(), item.line);
    }

    /// For what has several spellings, and one `key`.
    pub fn add_as(&mut self, file: &File, what: &str, key: T, line: usize) {
        match self.0.get(&key) {
            Some(&first) => file.refuse(line, format!("{what} is already on {}", file.place(first))),
            None => drop(self.0.insert(key, line)),
        }
    }
}

pub fn well_formed(text: &str) -> Result<String, String> {
    wire::check_name(text).map(|()| text.to_owned()).map_err(String::from)
}

/// Any short text.
pub fn label(text: &str) -> Result<String, String> {
    Some(text.trim().to_owned())
        .filter(|text| (1..=NAME_LIMIT).contains(&text.len()) && !text.contains(char::is_control))
        .ok_or(format!("write one line of 1 to {NAME_LIMIT} bytes"))
}

pub fn name(table: &mut Table, what: &str, names: &mut Once<String>) -> Option<String> {
    let name = table.text("name", well_formed)?;
    names.add(table.file, what, &name);
    Some(name.value)
}

/// `text`, if it is one of the `known` names of a `what`.
pub fn one_of(what: &str, known: &[String], text: &str) -> Result<String, String> {
    known.iter().find(|name| *name == text).cloned().ok_or_else(|| {
        let near = near_matches(text, known.iter().cloned());
        let hint = near.first().map_or(format!("add a [[{what}]] for it"), |near| format!("did you mean {near}?"));
        format!("there is no {what} \"{text}\"; {hint}")
    })
}
