//! A driver's name, speed and own statistics, by the ethtool ioctl. Netlink does not carry a driver's own statistics.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use ledger::model::traffic::Rate;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};

use crate::Error;

const GET_SETTINGS: u32 = 0x01;
const GET_DRIVER: u32 = 0x03;
const GET_STRINGS: u32 = 0x1b;
const GET_STATISTICS: u32 = 0x1d;
const GET_SET_SIZES: u32 = 0x37;
const STATISTICS_SET: u32 = 1;
const NAME_BYTES: usize = 32;
const MAX_STATISTICS: usize = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Driver {
    pub name: String,
    pub version: String,
    pub firmware: String,
    pub bus: String,
}

/// Asks about the interfaces of the network namespace that it was opened in. Needs no privilege.
pub struct Ethtool(OwnedFd);

/// As the kernel wrote them, so that only the few that are wanted need be looked at.
pub type Values<'a> = &'a [[u8; 8]];

/// The count can change between two calls, when queues are added. An older kernel then writes the new count of entries
/// whatever the buffer's size, so buffers are far larger than needed; untouched pages cost nothing.
fn room(count: usize) -> usize {
    MAX_STATISTICS.max(count * 2)
}

fn word(bytes: &[u8], index: usize) -> u32 {
    u32::from_ne_bytes(std::array::from_fn(|n| bytes[index * 4 + n]))
}

/// A name that fills its field has no NUL.
fn text(field: &[u8]) -> String {
    String::from_utf8_lossy(field.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

impl Ethtool {
    pub fn open() -> Result<Self, Error> {
        // The ioctl works on any socket, and this kind is no port on the network.
        let socket = socket(AddressFamily::Unix, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None);
        socket
            .map(Self)
            .map_err(|errno| Error::Call { call: "opening a socket for ethtool".into(), cause: errno.into() })
    }

    /// Sends a request that starts with `header`, in a buffer of `size` bytes, and returns the buffer.
    fn call(&self, interface: &str, header: &[u32], size: usize) -> Result<Vec<u8>, Error> {
        let mut buffer = vec![0; size];
        self.call_in(&mut buffer, interface, header).map(|()| buffer)
    }

    fn call_in(&self, buffer: &mut [u8], interface: &str, header: &[u32]) -> Result<(), Error> {
        let failed = |cause| Error::Call { call: format!("ethtool command {:#x} on {interface}", header[0]), cause };
        if interface.len() >= libc::IFNAMSIZ {
            return Err(failed(io::Error::from_raw_os_error(libc::ENODEV)));
        }
        buffer.iter_mut().zip(header.iter().flat_map(|word| word.to_ne_bytes())).for_each(|(to, byte)| *to = byte);
        let name = |n| interface.as_bytes().get(n).map_or(0, |&byte| libc::c_char::from_ne_bytes([byte]));
        let mut request = libc::ifreq {
            ifr_name: std::array::from_fn(name),
            ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: buffer.as_mut_ptr().cast() },
        };
        // SAFETY: `request` and `buffer` outlive the call, and each caller sizes the buffer for its command's reply.
        if unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SIOCETHTOOL, &raw mut request) } < 0 {
            return Err(failed(io::Error::last_os_error()));
        }
        Ok(())
    }

    pub fn driver(&self, interface: &str) -> Result<Driver, Error> {
        let reply = self.call(interface, &[GET_DRIVER], 196)?;
        let field = |n: usize| text(&reply[4 + n * NAME_BYTES..][..NAME_BYTES]);
        Ok(Driver { name: field(0), version: field(1), firmware: field(2), bus: field(3) })
    }

    /// `None` if the link is down or the driver does not say.
    pub fn speed(&self, interface: &str) -> Option<Rate> {
        let reply = self.call(interface, &[GET_SETTINGS], 44).ok()?;
        let half = |at: usize| u64::from(u16::from_ne_bytes([reply[at], reply[at + 1]]));
        let megabits = half(28) << 16 | half(12);
        (![0, 0xffff, 0xffff_ffff].contains(&megabits)).then_some(Rate(megabits * 1_000_000))
    }

    fn count(&self, interface: &str) -> Result<u32, Error> {
        let mask = (1u64 << STATISTICS_SET).to_ne_bytes();
        let reply = self.call(interface, &[GET_SET_SIZES, 0, word(&mask, 0), word(&mask, 1)], 20)?;
        Ok(if reply[8..16] == mask { word(&reply, 4) } else { 0 })
    }

    /// The names of the driver's statistics in its own order, in which they can repeat. `None` if they just changed.
    pub fn names(&self, interface: &str) -> Result<Option<Vec<String>>, Error> {
        let count = self.count(interface)?;
        if count == 0 {
            return Ok(Some(Vec::new()));
        }
        let names =
            self.call(interface, &[GET_STRINGS, STATISTICS_SET, count], 12 + room(count as usize) * NAME_BYTES)?;
        Ok((word(&names, 2) == count).then(|| names[12..].chunks(NAME_BYTES).take(count as usize).map(text).collect()))
    }

    /// Their values, read into `buffer`. `None` if there are no longer `count` of them.
    pub fn values<'a>(
        &self,
        interface: &str,
        count: usize,
        buffer: &'a mut Vec<u8>,
    ) -> Result<Option<Values<'a>>, Error> {
        if buffer.len() < 8 + room(count) * 8 {
            *buffer = vec![0; 8 + room(count) * 8];
        }
        self.call_in(buffer, interface, &[GET_STATISTICS, u32::try_from(count).unwrap_or(0)])?;
        Ok((word(buffer, 1) as usize == count).then(|| &buffer[8..].as_chunks().0[..count]))
    }

    /// Names and values together. Empty if the driver has none.
    pub fn statistics(&self, interface: &str) -> Result<Vec<(String, u64)>, Error> {
        for _ in 0..3 {
            let Some(names) = self.names(interface)? else { continue };
            if names.is_empty() {
                return Ok(Vec::new());
            } else if let Some(values) = self.values(interface, names.len(), &mut Vec::new())? {
                return Ok(names.into_iter().zip(values.iter().copied().map(u64::from_ne_bytes)).collect());
            }
        }
        let cause = io::Error::other("their number keeps changing");
        Err(Error::Call { call: format!("reading the statistics of {interface}"), cause })
    }
}
