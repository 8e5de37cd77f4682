//! Which device a line of the kernel's log is about.

use std::sync::LazyLock;

use regex_lite::Regex;

/// The names that the kernel, udev and the usual tools give to interfaces.
const NAME: &str = r"(?:(?:eth|end|em|bond|team|ib|swp|lan|wan|wlan|usb|vlan|br|tap|tun|net|nic|vmbr|vmnic)\d+|p\d+p\d+|(?:en|ib|wl)[opsP]\d\w*|enx[0-9a-f]{12}|enX\d+|veth\w+)(?:\.\d+)?";
/// PCI, virtio, VMBus, USB, a platform device and Xen.
const BUS: &str = r"[0-9a-f]{4,5}:[0-9a-f]{2}:[0-9a-f]{2}\.\d|virtio\d+|[0-9a-f]{8}-[0-9a-f-]{27}|\d+-[\d.]+:\d+\.\d+|[0-9a-f]{6,}\.[a-z][\w-]*|vif-\d+";

/// Tried in turn: as drivers print it now, as they did once, bnx2x's own way, and a bare name.
static PREFIXES: LazyLock<[Regex; 5]> = LazyLock::new(|| {
    [
        format!(
            r"(?<driver>[A-Za-z][\w-]*) (?<bus>{BUS})(?: (?<name>[^\s:(]+))?(?: \([\w ]+\))*: (?:(?<older>{NAME}): )?"
        ),
        format!(r"(?<driver>[A-Za-z][\w-]*) (?<bus>[\w-]+[.:][\w.:-]*\w) (?<name>{NAME}): "),
        r"(?<driver>bnx2x): \[\w+:\d+\((?<name>[^\s)]+)\)\]".into(),
        r"\b(?<driver>e1000e?|igb|ixgbe): (?<name>[^\s:]+):? ".into(),
        format!(r"\b(?<name>{NAME}): "),
    ]
    .map(|pattern: String| Regex::new(&pattern).expect("it is a valid pattern"))
});

pub fn is_like_an_interface(word: &str) -> bool {
    static WHOLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(&format!("^{NAME}$")).expect("it is a valid pattern"));
    word.len() < 16 && WHOLE.is_match(word)
}

/// Each part is empty if the line does not give it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Device<'a> {
    pub driver: &'a str,
    pub bus: &'a str,
    pub name: &'a str,
    /// Where in the line all this is.
    pub starts: usize,
    pub ends: usize,
}

impl<'a> Device<'a> {
    pub fn of(line: &'a str) -> Option<Self> {
        let parts = PREFIXES.iter().find_map(|pattern| pattern.captures(line))?;
        let part = |group| parts.name(group).map(|part| part.as_str());
        Some(Self {
            driver: part("driver").unwrap_or_default(),
            bus: part("bus").unwrap_or_default(),
            name: part("name").or(part("older")).unwrap_or_default(),
            starts: parts.get(0)?.start(),
            ends: parts.get(0)?.end(),
        })
    }
}
