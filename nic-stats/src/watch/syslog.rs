//! Follows the kernel's log by syslog(2), for a container: its runtime forbids /dev/kmsg even where that is mounted.
//!
//! The call that waits for new lines would take them from the host's logger. So the log's end is read again each time,
//! and what follows the lines that were last seen is new.

use std::io;

const READ_ALL: i32 = 3;
/// Enough lines to know the place again, even if they have no times.
const TAIL: usize = 8192;
/// Of a flood of more than this in one second, the oldest lines are missed.
const MOST: usize = 1 << 20;

/// The last lines that fit in `length` bytes.
#[allow(unsafe_code)]
fn last(length: usize) -> io::Result<String> {
    let mut buffer = vec![0_u8; length];
    let room = i32::try_from(length).map_err(io::Error::other)?;
    // SAFETY: the kernel writes at most `room` bytes, which is the buffer's length.
    let filled = unsafe { libc::klogctl(READ_ALL, buffer.as_mut_ptr().cast(), room) };
    buffer.truncate(usize::try_from(filled).map_err(|_| io::Error::last_os_error())?);
    Ok(String::from_utf8_lossy(&buffer).into_owned())
}

/// What `log` has after `seen`, whose first lines may have been overwritten since.
fn after<'a>(seen: &str, log: &'a str) -> &'a str {
    if let Some(place) = log.rfind(seen).filter(|_| !seen.is_empty()) {
        return &log[place + seen.len()..];
    }
    seen.match_indices('\n').find_map(|(end, _)| log.strip_prefix(&seen[end + 1..])).unwrap_or(log)
}

pub struct Syslog {
    /// The end as a short read last gave it. While that stays the same the long read is spared.
    glimpse: String,
    seen: String,
}

impl Syslog {
    pub fn open() -> io::Result<Self> {
        last(TAIL).map(|seen| Self { glimpse: seen.clone(), seen })
    }

    /// The whole lines that are new.
    pub fn read(&mut self) -> io::Result<String> {
        let glimpse = last(TAIL)?;
        if glimpse == self.glimpse {
            return Ok(String::new());
        }
        let log = last(MOST)?;
        let new = after(&self.seen, &log).to_owned();
        self.seen = log[log.floor_char_boundary(log.len().saturating_sub(TAIL))..].into();
        self.glimpse = glimpse;
        Ok(new)
    }
}

#[cfg(test)]
mod tests {
    use super::after;

    #[test]
    fn each_line_is_new_once_whether_the_log_grew_wrapped_or_was_cleared() {
        for (seen, log, new) in [
            ("b\nc\n", "a\nb\nc\n", ""),
            ("b\nc\n", "a\nb\nc\nd\nc\n", "d\nc\n"),
            ("a\nb\nc\n", "c\nd\n", "d\n"),
            ("a\nb\n", "x\ny\n", "x\ny\n"),
            ("a\nb\n", "", ""),
            ("", "a\n", "a\n"),
        ] {
            assert_eq!(after(seen, log), new, "{seen:?} then {log:?}");
        }
    }
}
