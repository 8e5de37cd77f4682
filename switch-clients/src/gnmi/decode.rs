//! Notifications to news of ports. Whatever `leaves.toml` does not list is passed over.
//!
//! They are read in place, by the numbers in `gnmi.proto`: building prost's types would take most of the time.

use std::borrow::Cow;
use std::collections::HashMap;

use gnmi_proto::TypedValue;
use ledger::model::port_sample::Field;
use prost::Message;
use serde_json::Value as Json;
use wire::fields::fields;

use super::model::{Leaf, Node, ROOT, Role, is_named};
use super::scalar::{Content, Scalar};
use crate::gather::MAX_PORTS;
use crate::news::{News, tidy};

/// More queues or neighbours of one port than this, in one message, are passed over.
const MAX_ITEMS: usize = 64;

/// The numbers of fields: of a notification, an update, a path, an element, a key and an encoded value.
const TIMESTAMP: u64 = 1;
const PREFIX: u64 = 2;
const UPDATES: u64 = 4;
const DELETES: u64 = 5;
const PATH: u64 = 1;
const OLD_VALUE: u64 = 2;
const TYPED_VALUE: u64 = 3;
const OLD_ELEMENTS: u64 = 1;
const ELEMENTS: u64 = 3;
const NAME: u64 = 1;
const KEYS: u64 = 2;
const KEY_VALUE: u64 = 2;
const ENCODED: u64 = 1;

/// A message's fields of that number. A `None` is where it is damaged.
fn parts(message: &[u8], number: u64) -> impl Iterator<Item = Option<&[u8]>> {
    fields(message).filter_map(move |field| match field {
        Ok((own, value)) => (own == number).then(|| value.bytes().ok()),
        Err(_) => Some(None),
    })
}

/// Its fields of those numbers. One that is left out is empty.
fn pick<const N: usize>(message: &[u8], numbers: [u64; N]) -> Option<[&[u8]; N]> {
    let mut picked = [&[][..]; N];
    for field in fields(message) {
        let (own, value) = field.ok()?;
        if let Some(place) = numbers.iter().position(|&number| number == own) {
            picked[place] = value.bytes().ok()?;
        }
    }
    Some(picked)
}

/// How far a path has led, and the keys on the way, by their role.
#[derive(Clone)]
struct Place<'a> {
    node: &'static Node,
    keys: [Option<Cow<'a, [u8]>>; 4],
}

impl<'a> Place<'a> {
    fn key(&self, role: Role) -> Option<Cow<'_, str>> {
        self.keys[role as usize].as_deref().map(String::from_utf8_lossy)
    }

    fn enter(&mut self, name: &'a [u8]) -> Option<()> {
        self.node = self.node.child(name)?;
        match self.node.captures[..] {
            [role] => self.keys[role as usize] = Some(name.into()),
            [first, second] => {
                let colon = name.iter().position(|&byte| byte == b':').filter(|&at| !name[at + 1..].contains(&b':'))?;
                self.keys[first as usize] = Some(name[..colon].into());
                self.keys[second as usize] = Some(name[colon + 1..].into());
            }
            _ => {}
        }
        Some(())
    }

    fn note(&mut self, key: &[u8], value: Cow<'a, [u8]>) {
        if let Some(&(_, role)) =
            self.node.keys.iter().find(|(name, _)| is_named(key, name)).filter(|_| *value != *b"*")
        {
            self.keys[role as usize] = Some(value);
        }
    }

    /// An element without a name gives its keys to the one before.
    fn step(&mut self, element: &'a [u8]) -> Option<()> {
        let [name, any_key] = pick(element, [NAME, KEYS])?;
        if !name.is_empty() && self.enter(name).is_none() {
            // Some switches put several elements, or keys, into one name.
            name.iter().any(|byte| b"/[".contains(byte)).then(|| self.step_through(name))??;
        }
        if !any_key.is_empty() {
            for key in parts(element, KEYS) {
                let [name, value] = pick(key?, [NAME, KEY_VALUE])?;
                self.note(name, value.into());
            }
        }
        Some(())
    }

    fn step_through(&mut self, text: &[u8]) -> Option<()> {
        for element in gnmi_proto::elements(&String::from_utf8_lossy(text)) {
            let mut next = Place { node: self.node, keys: Default::default() };
            if !element.name.is_empty() {
                next.enter(&element.name)?;
            }
            element.key.iter().for_each(|key| next.note(&key.name, key.value[..].into()));
            self.node = next.node;
            for (own, new) in self.keys.iter_mut().zip(next.keys) {
                *own = new.map(|key| key.into_owned().into()).or(own.take());
            }
        }
        Some(())
    }

    fn along(&self, path: &'a [u8]) -> Option<Self> {
        let mut place = self.clone();
        let mut elements = parts(path, ELEMENTS).peekable();
        if elements.peek().is_none() {
            parts(path, OLD_ELEMENTS).try_for_each(|text| place.step_through(text?))?;
        }
        elements.try_for_each(|element| place.step(element?))?;
        Some(place)
    }
}

fn item<'a, T: Default>(items: &'a mut Vec<(String, T)>, name: &str) -> Option<&'a mut T> {
    let name = &name[..name.floor_char_boundary(ledger::model::text::NAME_LIMIT)];
    let place = items.iter().rposition(|(known, _)| known == name).unwrap_or(items.len());
    if place == items.len() && place < MAX_ITEMS {
        items.push((name.into(), T::default()));
    }
    items.get_mut(place).map(|(_, item)| item)
}

#[derive(Default)]
struct Found {
    ports: Vec<News>,
    /// Made only once there is a second port.
    places: HashMap<String, usize>,
    latest: usize,
    /// What leaves with no port in their path gave for its name.
    names: Vec<String>,
}

impl Found {
    fn port(&mut self, place: &Place) -> Option<&mut News> {
        let key = place.keys[Role::Port as usize].as_deref().unwrap_or_default();
        if self.ports.get(self.latest).is_none_or(|news| news.name.as_bytes() != key) {
            let new = News::of(&String::from_utf8_lossy(key));
            if let Some(first) = self.ports.first() {
                self.places.entry(first.name.clone()).or_insert(0);
                (self.ports.len() < MAX_PORTS || self.places.contains_key(&new.name)).then_some(())?;
                self.latest = *self.places.entry(new.name.clone()).or_insert(self.ports.len());
            }
            self.ports.extend((self.latest == self.ports.len()).then_some(new));
        }
        self.ports.get_mut(self.latest)
    }

    fn leaf(&mut self, place: &Place, value: &Scalar) -> Option<()> {
        let leaf = place.node.leaf?;
        if leaf == Leaf::Name {
            self.names.extend(place.key(Role::Port).is_none().then(|| tidy(value.text().trim_matches(['"', '\\']))));
            return None;
        }
        let (news, key) = (self.port(place)?, |role| place.key(role).unwrap_or_default());
        match leaf {
            Leaf::Count(field) => news.sample.set(field, value.number()?),
            Leaf::Cast(side, cast) => news.by_cast[side][cast] = Some(value.number()?),
            Leaf::Up => news.sample.set(Field::Up, value.up()?),
            Leaf::Enabled => news.enabled = Some(value.enabled()?),
            Leaf::Mtu => news.sample.set(Field::Mtu, value.number().filter(|&mtu| mtu > 0)?),
            Leaf::Speed => news.sample.set(Field::Speed, news.sample.get(Field::Speed).or(value.speed())?),
            Leaf::NegotiatedSpeed => news.sample.set(Field::Speed, value.speed()?),
            Leaf::Megabits => {
                news.sample.set(Field::Speed, value.number().filter(|&speed| speed > 0)?.checked_mul(1_000_000)?)
            }
            Leaf::Description => news.description = Some(tidy(&value.text())),
            Leaf::Alias => news.alias = Some(tidy(&value.text())).filter(|alias| !alias.is_empty()),
            Leaf::Index => news.indexes.push(value.number()?.try_into().ok().filter(|&index| index > 0)?),
            Leaf::Lag => news.lag = Some(tidy(&value.text())),
            Leaf::Member => news.lag = Some(tidy(&place.key(Role::Lag)?)),
            Leaf::Neighbour(part) => {
                let own = item(&mut news.neighbours, &key(Role::Neighbour))?;
                *[&mut own.system, &mut own.chassis, &mut own.port, &mut own.port_description][part] =
                    Some(tidy(&value.text()));
            }
            Leaf::QueueOctets => item(&mut news.queues, &key(Role::Queue))?.octets = Some(value.number()?),
            Leaf::QueueDrops(part) => item(&mut news.queues, &key(Role::Queue))?.drops[part] = Some(value.number()?),
            Leaf::Name => {}
        }
        Some(())
    }

    /// A leaf, or a whole container of them.
    fn json<'a>(&mut self, place: &Place<'a>, value: &'a Json) {
        match value {
            Json::Array(entries) => entries.iter().for_each(|entry| self.json(place, entry)),
            Json::Object(members) => {
                let mut place = place.clone();
                for (name, member) in members.iter().filter(|_| !place.node.keys.is_empty()).collect::<Vec<_>>() {
                    Scalar::of(member)
                        .inspect(|key| place.note(name.as_bytes(), key.text().into_owned().into_bytes().into()));
                }
                for (name, member) in members {
                    let mut inner = place.clone();
                    // Some switches wrap a container's members in its own name.
                    if inner.enter(name.as_bytes()).is_some() || is_named(name.as_bytes(), &place.node.name) {
                        self.json(&inner, member);
                    }
                }
            }
            scalar => _ = Scalar::of(scalar).and_then(|value| self.leaf(place, &value)),
        }
    }

    fn update<'a>(&mut self, prefix: &Place<'a>, update: &'a [u8]) -> Option<()> {
        let [path, typed, encoded] = pick(update, [PATH, TYPED_VALUE, OLD_VALUE])?;
        let place = prefix.along(path)?;
        let typed = TypedValue::decode(typed).ok()?.value;
        let old = || Some(Content::Json(pick(encoded, [ENCODED])?[0]));
        match typed.as_ref().map_or_else(old, Content::of)? {
            Content::Scalar(value) => self.leaf(&place, &value),
            Content::Json(bytes) => match serde_json::from_str(&String::from_utf8_lossy(bytes)) {
                Ok(json) => {
                    self.json(&place, &json);
                    Some(())
                }
                // A bare word, without its quotes.
                Err(_) if bytes.first()?.is_ascii_alphabetic() => {
                    self.leaf(&place, &Scalar::Text(String::from_utf8_lossy(bytes)))
                }
                Err(_) => None,
            },
        }
    }

    /// Only labels can be deleted. A counter that comes no more is missing by itself.
    fn delete(&mut self, place: &Place) -> Option<()> {
        place.key(Role::Port)?;
        let (news, node) = (self.port(place)?, place.node);
        news.description = node.has(|leaf| leaf == Leaf::Description).then(String::new).or(news.description.take());
        news.lag = node.has(|leaf| matches!(leaf, Leaf::Lag | Leaf::Member)).then(String::new).or(news.lag.take());
        let is_neighbour = node.leaf.is_none() && node.has(|leaf| matches!(leaf, Leaf::Neighbour(_)));
        news.departed
            .extend(is_neighbour.then(|| place.key(Role::Neighbour).map(|id| ledger::model::text::bounded(&id))));
        Some(())
    }
}

/// As it came from a switch.
pub struct Notification<'a> {
    pub timestamp: i64,
    prefix: &'a [u8],
    has_deletes: bool,
    bytes: &'a [u8],
}

impl<'a> Notification<'a> {
    /// `None` unless it is protobuf. A damaged part of one that is costs only that part.
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        let mut read = Self { timestamp: 0, prefix: &[], has_deletes: false, bytes };
        for field in fields(bytes) {
            match field.ok()? {
                (TIMESTAMP, value) => read.timestamp = value.number().ok()?.cast_signed(),
                (PREFIX, value) => read.prefix = value.bytes().ok()?,
                (number, _) => read.has_deletes |= number == DELETES,
            }
        }
        Some(read)
    }

    pub fn news(&self) -> Vec<News> {
        let root = Place { node: &ROOT, keys: Default::default() };
        let Some(prefix) = root.along(self.prefix) else { return Vec::new() };
        let mut found = Found::default();
        let has_elements = |path: &&[u8]| parts(path, ELEMENTS).chain(parts(path, OLD_ELEMENTS)).next().is_some();
        if self.has_deletes {
            for path in parts(self.bytes, DELETES).flatten().filter(has_elements) {
                prefix.along(path).and_then(|place| found.delete(&place));
            }
        }
        for update in parts(self.bytes, UPDATES).flatten() {
            found.update(&prefix, update);
        }
        found.names.dedup();
        let name = ledger::only(found.names).unwrap_or_default();
        found.ports.retain_mut(|news| {
            let own = std::mem::take(&mut news.name);
            let says_something = *news != News::default();
            news.name = if own.is_empty() { name.clone() } else { own };
            says_something && !news.name.is_empty()
        });
        found.ports
    }
}

#[cfg(test)]
mod tests;
