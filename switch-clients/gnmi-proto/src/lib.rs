//! The read-only part of the gNMI protocol: messages, client and server.

#[allow(clippy::all, clippy::cast_possible_truncation)]
mod generated {
    tonic::include_proto!("gnmi");
}

pub use generated::*;

impl Path {
    /// A path of elements without keys, from names between slashes.
    pub fn of(names: &str) -> Self {
        let element = |name: &str| PathElem { name: name.into(), ..PathElem::default() };
        Self { elem: names.split('/').filter(|name| !name.is_empty()).map(element).collect(), ..Self::default() }
    }
}
