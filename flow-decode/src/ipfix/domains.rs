//! The templates of each observation domain, and which of them give way when the table is full.
//!
//! A template that data uses never gives way to another. So a flood fills only the room that was free.

use std::collections::BTreeMap;

use super::clock::Clock;
use super::message::DomainId;
use super::progress::Progress;
use super::template::{Definition, Template};
use crate::Counts;
use crate::decoder::Sink;
use crate::limits::{FIELDS, IDLE_MS, TEMPLATES, UNUSED_MS};

#[derive(Default)]
pub struct Domain {
    pub templates: BTreeMap<u16, Known>,
    pub progress: Progress,
    pub clock: Clock,
    /// When its flows began to wait for a sampling rate.
    pub waiting_since_ms: Option<i64>,
}

pub struct Known {
    pub template: Template,
    /// When it was last announced or used. `None` if it comes from saved state, and time has not been told since.
    pub heard_ms: Option<i64>,
    pub is_used: bool,
    /// The message that last announced it. `None` if it is known only from saved state.
    pub announced_in: Option<u64>,
}

impl Known {
    pub fn is_restored(&self) -> bool {
        self.announced_in.is_none()
    }
}

#[derive(Default)]
pub struct Domains {
    pub all: BTreeMap<DomainId, Domain>,
    pub templates: usize,
    /// Numbers the message in hand.
    pub messages: u64,
    pub is_changed: bool,
}

impl Domains {
    /// `is_awaited` says that data waits for this template.
    pub fn define(&mut self, of: DomainId, id: u16, definition: Definition, is_awaited: bool, sink: &mut Sink) {
        let mut is_used = false;
        if let Some(known) = self.all.get_mut(&of).and_then(|domain| domain.templates.get_mut(&id)) {
            if known.template.definition() == definition {
                known.heard_ms = Some(sink.now_ms);
                known.announced_in = Some(self.messages);
                return;
            }
            is_used = known.is_used;
            if known.is_restored() {
                self.drop_restored(of, sink.counts);
            }
            // Even if the new definition is refused, the old one no longer describes the data.
            self.remove(of, id);
        }
        let has_room = self.templates < TEMPLATES || is_awaited && self.drop_an_unused_one();
        if !has_room || usize::from(definition.fields) > FIELDS {
            sink.counts.refused_templates += 1;
        } else if let Some(template) = Template::new(of.format, definition) {
            self.insert(
                of,
                id,
                Known { template, heard_ms: Some(sink.now_ms), is_used, announced_in: Some(self.messages) },
            );
        } else {
            sink.is_damaged = true;
        }
    }

    pub fn insert(&mut self, of: DomainId, id: u16, known: Known) {
        let replaced = self.all.entry(of).or_default().templates.insert(id, known);
        self.templates += usize::from(replaced.is_none());
        self.is_changed = true;
    }

    pub fn remove(&mut self, of: DomainId, id: u16) {
        if self.all.get_mut(&of).and_then(|domain| domain.templates.remove(&id)).is_some() {
            self.templates -= 1;
            self.is_changed = true;
        }
    }

    /// Gives how many were removed.
    pub fn remove_where(&mut self, of: DomainId, is_removed: impl Fn(&Known) -> bool) -> u64 {
        let Some(domain) = self.all.get_mut(&of) else { return 0 };
        let removed = domain.templates.extract_if(.., |_, known| is_removed(known)).count();
        self.templates -= removed;
        self.is_changed |= removed > 0;
        removed as u64
    }

    /// One saved template that is out of date shows that the exporter's configuration has changed.
    pub fn drop_restored(&mut self, of: DomainId, counts: &mut Counts) {
        counts.stale_templates += self.remove_where(of, Known::is_restored);
    }

    pub fn drop_if_empty(&mut self, of: DomainId, counts: &mut Counts) {
        if self.all.get(&of).is_some_and(|domain| domain.templates.is_empty())
            && let Some(domain) = self.all.remove(&of)
        {
            domain.progress.end(of.format, counts);
        }
    }

    pub fn make_room(&mut self, now_ms: i64) {
        if self.templates < TEMPLATES {
            return;
        }
        self.all.retain(|_, domain| {
            domain.templates.retain(|_, known| {
                now_ms - *known.heard_ms.get_or_insert(now_ms) < if known.is_used { IDLE_MS } else { UNUSED_MS }
            });
            !domain.templates.is_empty()
        });
        self.templates = self.all.values().map(|domain| domain.templates.len()).sum();
        self.is_changed |= self.templates < TEMPLATES;
    }

    /// Takes the newest, which is the likeliest to be part of a flood.
    fn drop_an_unused_one(&mut self) -> bool {
        let all = self.all.iter().flat_map(|(of, domain)| domain.templates.iter().map(move |entry| (of, entry)));
        let newest = all.filter(|(_, (_, known))| !known.is_used).max_by_key(|(_, (_, known))| known.heard_ms);
        let Some((&of, (&id, _))) = newest else { return false };
        self.remove(of, id);
        self.all.retain(|_, domain| !domain.templates.is_empty());
        true
    }
}
