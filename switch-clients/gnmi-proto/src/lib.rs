//! The read-only part of the gNMI protocol: messages, client and server.

#[allow(clippy::all, clippy::cast_possible_truncation)]
mod generated {
    tonic::include_proto!("gnmi");
}

/// The gRPC tunnel, by which a switch dials out.
#[allow(clippy::all, clippy::cast_possible_truncation)]
pub mod tunnel {
    tonic::include_proto!("grpctunnel");
}

pub use generated::*;

/// Splits a path's string form into elements. A slash within a key's brackets is a part of the key.
pub fn elements(mut text: &str) -> Vec<PathElem> {
    let mut all = Vec::new();
    while !text.is_empty() {
        let (name, mut rest) = text.split_at(text.find(['/', '[']).unwrap_or(text.len()));
        let mut element = PathElem { name: name.to_owned().into(), key: Vec::new() };
        while let Some((key, after)) = rest.strip_prefix('[').and_then(|inside| inside.split_once('=')) {
            let (mut value, mut characters) = (String::new(), after.chars());
            while let Some(character) = characters.next().filter(|&character| character != ']') {
                value.extend(if character == '\\' { characters.next() } else { Some(character) });
            }
            element.key.push(Key { name: key.to_owned().into(), value: value.into() });
            rest = characters.as_str();
        }
        all.extend(Some(element).filter(|element| *element != PathElem::default()));
        text = rest.split_once('/').map_or("", |(_, next)| next);
    }
    all
}

impl Path {
    /// From the string form, such as `interfaces/interface[name=Ethernet1/1]/state`.
    pub fn of(text: &str) -> Self {
        Self { elem: elements(text), ..Self::default() }
    }
}

impl Update {
    pub fn of(path: Path, value: typed_value::Value) -> Self {
        Self { path: Some(path), val: Some(TypedValue { value: Some(value) }), ..Self::default() }
    }
}
