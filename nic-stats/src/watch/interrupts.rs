//! Which core serves which queue.

use ledger::model::host_health::Serving;
use ledger::model::time::Time;

use super::files::Root;
use super::{Every, Watched};
use crate::drivers::{TABLE, fit};

struct Interrupt {
    number: u32,
    queue: u32,
    /// The core that has taken most of them, for kernels that do not say where they go now.
    usual: Option<u32>,
}

pub struct Interrupts {
    /// `/proc/interrupts` is large on a large host. irqbalance moves them every ten seconds.
    listing: Every,
    moving: Every,
    known: Vec<Interrupt>,
    serving: Vec<Serving>,
}

fn list(root: &Root, device: &Watched) -> Vec<Interrupt> {
    let parent = std::fs::read_link(root.path(&format!("sys/class/net/{}/device", device.name))).unwrap_or_default();
    let parent = parent.file_name().unwrap_or_default().to_string_lossy();
    let fill = |template: &String| {
        let named = template.replace("{name}", &device.name).replace("{driver}", &device.driver.name);
        named.replace("{bus}", &device.driver.bus).replace("{device}", &parent)
    };
    let patterns: Vec<String> = TABLE.interrupts.iter().map(fill).collect();
    let text = root.read("proc/interrupts").unwrap_or_default();
    let heading = text.lines().next().unwrap_or_default().split_ascii_whitespace();
    let cores: Vec<u32> = heading.filter_map(|column| column.strip_prefix("CPU")?.parse().ok()).collect();
    let interrupt = |line: &str| {
        let action = line.trim_end().rsplit(' ').next()?;
        let queue = patterns.iter().find_map(|pattern| fit(pattern, action)?)?;
        let (number, counts) = line.split_once(':')?;
        let counts = counts.split_ascii_whitespace().map_while(|count| count.parse::<u64>().ok()).zip(&cores);
        let usual = counts.max().filter(|(count, _)| *count > 0).map(|(_, core)| *core);
        Some(Interrupt { number: number.trim().parse().ok()?, queue, usual })
    };
    text.lines().filter_map(interrupt).collect()
}

impl Interrupts {
    pub fn new() -> Self {
        Self { listing: Every::seconds(120), moving: Every::seconds(5), known: Vec::new(), serving: Vec::new() }
    }

    /// A device that is reset gets its interrupts anew, so after one they are listed again.
    pub fn serving(&mut self, root: &Root, device: &Watched, at: Time, was_reset: bool) -> Vec<Serving> {
        if device.driver.name != "veth" && self.listing.is_due(at, false) {
            self.known = list(root, device);
        }
        if self.moving.is_due(at, false) && !was_reset {
            let serving = |interrupt: &Interrupt| {
                let now = root.read(&format!("proc/irq/{}/effective_affinity_list", interrupt.number));
                Some(Serving {
                    queue: interrupt.queue,
                    core: now.and_then(|cores| cores.trim().parse().ok()).or(interrupt.usual)?,
                })
            };
            self.serving = self.known.iter().filter_map(serving).collect();
        }
        self.listing.last = self.listing.last.filter(|_| !was_reset);
        self.serving.clone()
    }
}
