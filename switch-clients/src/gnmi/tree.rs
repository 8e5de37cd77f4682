//! A notification as a list of leaves with their whole paths, however it was encoded.

use gnmi_proto::{Key, Notification, PathElem};
use ledger::model::text::fit;
use prost::Message;
use prost::bytes::Bytes;
use serde_json::Value as Json;

use super::model::is_named;
use super::scalar::{Content, Scalar};

/// From the root.
#[derive(Clone, Copy)]
pub struct Trail<'a>(pub &'a [PathElem]);

pub enum Change<'a> {
    Leaf(Scalar<'a>),
    Deleted,
    /// All that is under it follows, and the rest is gone.
    Replaced,
}

impl<'a> Trail<'a> {
    pub fn has(self, name: &str) -> bool {
        self.0.iter().any(|element| is_named(&element.name, name))
    }

    /// Of the first element of that name.
    pub fn key(self, element: &str, key: &str) -> Option<&'a str> {
        let keys = &self.0.iter().find(|own| is_named(&own.name, element))?.key;
        str::from_utf8(&keys.iter().find(|own| is_named(&own.name, key))?.value).ok().filter(|&value| value != "*")
    }

    pub fn ends_with(self, names: &[&str]) -> bool {
        self.0.len() >= names.len()
            && self.0.iter().rev().zip(names.iter().rev()).all(|(own, name)| is_named(&own.name, name))
    }
}

fn json(path: &mut Vec<PathElem>, value: &Json, each: &mut impl FnMut(Trail, Change)) {
    match value {
        Json::Array(entries) => {
            for entry in entries {
                path.last_mut().into_iter().for_each(|list| list.key.clear());
                json(path, entry, each);
            }
        }
        Json::Object(members) => {
            // An entry of a list has its keys among its members.
            let key = |(name, member): (&String, &Json)| {
                Some(Key { name: name.clone().into(), value: Scalar::of(member)?.text().into_owned().into() })
            };
            path.last_mut().into_iter().for_each(|entry| entry.key.extend(members.iter().filter_map(key)));
            each(Trail(path), Change::Replaced);
            for (name, member) in members {
                path.push(PathElem { name: name.clone().into(), key: Vec::new() });
                json(path, member, each);
                path.pop();
            }
        }
        Json::Bool(truth) => each(Trail(path), Change::Leaf(Scalar::of_truth(*truth))),
        scalar => Scalar::of(scalar).into_iter().for_each(|value| each(Trail(path), Change::Leaf(value))),
    }
}

/// Of its first update, without keys, for people to read.
pub fn first_path(bytes: Bytes) -> Option<String> {
    let notification = Notification::decode(bytes).ok()?;
    let own = notification.update.into_iter().next()?.path.unwrap_or_default().elem;
    let whole = notification.prefix.unwrap_or_default().elem.into_iter().chain(own);
    let path: String = whole.map(|element| format!("/{}", String::from_utf8_lossy(&element.name))).collect();
    Some(fit(&path, 120)).filter(|path| !path.is_empty())
}

/// Its deletes come first, as gNMI has it.
pub fn changes(notification: Notification, mut each: impl FnMut(Trail, Change)) {
    let mut path = notification.prefix.unwrap_or_default().elem;
    let depth = path.len();
    for deleted in notification.delete {
        path.truncate(depth);
        path.extend(deleted.elem);
        each(Trail(&path), Change::Deleted);
    }
    if notification.atomic && !notification.update.is_empty() {
        each(Trail(&path[..depth]), Change::Replaced);
    }
    for update in notification.update {
        path.truncate(depth);
        path.extend(update.path.unwrap_or_default().elem);
        let typed = update.val.and_then(|typed| typed.value);
        match typed.as_ref().and_then(Content::of) {
            Some(Content::Scalar(value)) => each(Trail(&path), Change::Leaf(value)),
            Some(Content::Json(bytes)) => match serde_json::from_slice(bytes) {
                Ok(value) => json(&mut path.clone(), &value, &mut each),
                // A bare word, without its quotes.
                Err(_) => each(Trail(&path), Change::Leaf(Scalar::Text(String::from_utf8_lossy(bytes)))),
            },
            None => {}
        }
    }
}
