//! The kernel's functions by address. Addresses themselves never leave the host.

use std::fs::File;
use std::io::{BufRead, BufReader};

use super::files::Root;

/// What stands for a function that has no name, as when `kptr_restrict` hides them all.
const UNKNOWN: &str = "0x?";
/// No function is longer; an address further than this from one is in code that has no symbol.
const LONGEST_FUNCTION: u64 = 1 << 16;

/// A few megabytes, so it is kept only while there are stalls.
pub struct Symbols {
    /// Each function's start, and its name's place in `names`.
    starts: Vec<(u64, u32)>,
    names: String,
}

impl Symbols {
    pub fn load(root: &Root) -> Self {
        let (mut starts, mut names) = (Vec::new(), String::new());
        let lines = File::open(root.path("proc/kallsyms")).into_iter().flat_map(|file| BufReader::new(file).lines());
        for line in lines.map_while(Result::ok) {
            let mut words = line.split_ascii_whitespace();
            if let (Some(address), Some("t" | "T" | "w" | "W"), Some(name)) = (words.next(), words.next(), words.next())
                && let (Ok(address @ 1..), Ok(place)) = (u64::from_str_radix(address, 16), u32::try_from(names.len()))
                && !name.starts_with("__pfx_")
            {
                starts.push((address, place));
                // The compiler's copies, such as name.isra.0, are the same function.
                names.extend([name.split('.').next().unwrap_or(name), "\n"]);
            }
        }
        starts.sort_unstable();
        Self { starts, names }
    }

    pub fn name(&self, address: u64) -> &str {
        let before = self.starts.partition_point(|(start, _)| *start <= address).checked_sub(1).map(|n| self.starts[n]);
        let near = before.filter(|(start, _)| address - start < LONGEST_FUNCTION);
        near.and_then(|(_, place)| self.names[place as usize..].lines().next()).unwrap_or(UNKNOWN)
    }
}
