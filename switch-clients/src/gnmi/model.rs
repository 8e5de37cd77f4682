//! The tree of paths that mean something, built from `leaves.toml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use ledger::model::port_sample::Field;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leaf {
    Count(Field),
    /// In or out; unicast, multicast or broadcast.
    Cast(usize, usize),
    Up,
    /// Administratively.
    Enabled,
    Mtu,
    Speed,
    NegotiatedSpeed,
    Megabits,
    /// Of a port whose path has no key.
    Name,
    Description,
    Alias,
    Index,
    Lag,
    /// Whatever its value, the port in its path is a member of the aggregate in its path.
    Member,
    /// A neighbour's system name, chassis id, port id or port description.
    Neighbour(usize),
    QueueOctets,
    QueueDrops(usize),
}

impl Leaf {
    fn named(name: &str) -> Option<Self> {
        let among = |names: &[&str], name: &str| names.iter().position(|known| *known == name);
        if let Some((side, counter)) =
            name.split_once('_').and_then(|(side, rest)| Some((among(&["in", "out"], side)?, rest)))
        {
            let field = among(&["octets", "packets", "discards", "errors"], counter)
                .map(|kind| Self::Count(Field::ALL[kind * 2 + side]));
            return field.or(among(&["unicast", "multicast", "broadcast"], counter).map(|cast| Self::Cast(side, cast)));
        }
        Some(match name {
            "transitions" => Self::Count(Field::Transitions),
            "up" => Self::Up,
            "enabled" => Self::Enabled,
            "mtu" => Self::Mtu,
            "speed" => Self::Speed,
            "negotiated_speed" => Self::NegotiatedSpeed,
            "megabits" => Self::Megabits,
            "name" => Self::Name,
            "description" => Self::Description,
            "alias" => Self::Alias,
            "ifindex" => Self::Index,
            "lag" => Self::Lag,
            "member" => Self::Member,
            "queue_octets" => Self::QueueOctets,
            _ => match name.strip_prefix("queue_drops_") {
                Some(part) => Self::QueueDrops(part.parse().ok().filter(|&part| part < crate::news::DROP_PARTS)?),
                None => Self::Neighbour(among(&["system", "chassis", "port", "port_description"], name)?),
            },
        })
    }
}

/// What a key in a path stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Port,
    Lag,
    Queue,
    Neighbour,
}

fn role(word: &str) -> Role {
    let roles = [("PORT", Role::Port), ("LAG", Role::Lag), ("QUEUE", Role::Queue), ("NEIGHBOUR", Role::Neighbour)];
    roles.into_iter().find(|(known, _)| *known == word).expect("leaves.toml is tested").1
}

#[derive(Debug, Default)]
pub struct Node {
    pub name: String,
    pub leaf: Option<Leaf>,
    pub keys: Vec<(String, Role)>,
    /// If it stands for any name: what that name, or each half of it, is.
    pub captures: Vec<Role>,
    children: Vec<Node>,
}

/// Whether `said` is `name`, with a YANG module before it or not, and with underscores for hyphens or not.
pub fn is_named(said: &[u8], name: &str) -> bool {
    let Some(start) = said.len().checked_sub(name.len()).filter(|&start| start == 0 || said[start - 1] == b':') else {
        return false;
    };
    said[start..].iter().zip(name.as_bytes()).all(|(&said, &own)| said == own || (said, own) == (b'_', b'-'))
}

impl Node {
    pub fn child(&self, name: &[u8]) -> Option<&Self> {
        let is_any = |child: &&Self| !child.captures.is_empty() || child.name == "*";
        self.children.iter().find(|child| is_named(name, &child.name)).or_else(|| self.children.iter().find(is_any))
    }

    /// Whether a leaf that is `wanted` is at or below it.
    pub fn has(&self, wanted: fn(Leaf) -> bool) -> bool {
        self.leaf.is_some_and(wanted) || self.children.iter().any(|child| child.has(wanted))
    }

    fn grow(&mut self, path: &str) -> &mut Self {
        gnmi_proto::elements(path).into_iter().fold(self, |node, element| {
            let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
            let name = text(&element.name);
            let place = node.children.iter().position(|child| child.name == name).unwrap_or_else(|| {
                let captured =
                    name.strip_prefix('{').into_iter().flat_map(|inside| inside.trim_end_matches('}').split(':'));
                let keys = element.key.iter().map(|key| (text(&key.name), role(&text(&key.value)))).collect();
                node.children.push(Self {
                    captures: captured.map(role).collect(),
                    keys,
                    name: name.clone(),
                    ..Self::default()
                });
                node.children.len() - 1
            });
            &mut node.children[place]
        })
    }
}

pub static ROOT: LazyLock<Node> = LazyLock::new(|| {
    let file: BTreeMap<String, BTreeMap<String, String>> =
        toml::from_str(include_str!("../../leaves.toml")).expect("it is tested");
    let mut root = Node::default();
    for (container, leaves) in
        file.iter().flat_map(|(paths, leaves)| paths.split(" | ").map(move |path| (path, leaves)))
    {
        for (leaf, meaning) in leaves {
            root.grow(container).grow(leaf).leaf = Some(Leaf::named(meaning).expect("leaves.toml is tested"));
        }
    }
    root
});
