//! Dumps from the netlink families that are read for a few attributes: generic ones, and RDMA's.

use std::io;
use std::net::IpAddr;

use netlink_sys::{Socket, SocketAddr, protocols::NETLINK_GENERIC};
use rtnetlink::packet_core::{NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkBuffer, NlasIterator};

const HEADER: usize = 16;
/// The kernel fills no more than this in one reply of a dump.
const REPLY: usize = 32_768;
const CONTROLLER: u16 = 0x10;
const GET_FAMILY: u8 = 3;
const FAMILY_ID: u16 = 1;
const FAMILY_NAME: u16 = 2;

pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = u16::try_from(4 + value.len()).expect("requests are short");
    let mut bytes = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

/// Those of a message, or of an attribute that nests others.
#[derive(Clone, Copy, Debug, Default)]
pub struct Attributes<'a>(pub &'a [u8]);

impl<'a> Attributes<'a> {
    fn all(self) -> impl Iterator<Item = (u16, &'a [u8])> {
        let each = NlasIterator::new(self.0).map_while(Result::ok);
        each.filter_map(|one| {
            Some((one.kind(), {
                let length = one.length().into();
                one.into_inner().get(4..length)?
            }))
        })
    }

    pub fn bytes(self, kind: u16) -> Option<&'a [u8]> {
        self.all().find(|(own, _)| *own == kind).map(|(_, value)| value)
    }

    /// The entries of the list with this kind.
    pub fn list(self, kind: u16) -> impl Iterator<Item = Self> {
        Self(self.bytes(kind).unwrap_or_default()).all().map(|(_, entry)| Self(entry))
    }

    /// The kernel sends some numbers in as few bytes as hold them.
    pub fn number<N: TryFrom<u64>>(self, kind: u16) -> Option<N> {
        let number: u64 = match *self.bytes(kind)? {
            [only] => only.into(),
            [a, b] => u16::from_ne_bytes([a, b]).into(),
            [a, b, c, d] => u32::from_ne_bytes([a, b, c, d]).into(),
            ref long => u64::from_ne_bytes(long.try_into().ok()?),
        };
        number.try_into().ok()
    }

    pub fn text(self, kind: u16) -> Option<&'a str> {
        std::ffi::CStr::from_bytes_until_nul(self.bytes(kind)?).ok()?.to_str().ok()
    }

    /// The address in a `sockaddr`.
    pub fn socket_address(self, kind: u16) -> Option<IpAddr> {
        let bytes = self.bytes(kind)?;
        match i32::from(u16::from_ne_bytes(*bytes.first_chunk()?)) {
            libc::AF_INET => address(bytes.get(4..8)?),
            libc::AF_INET6 => address(bytes.get(8..24)?),
            _ => None,
        }
    }
}

pub fn address(bytes: &[u8]) -> Option<IpAddr> {
    let address = <[u8; 4]>::try_from(bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
    address.ok().map(|address| address.to_canonical())
}

pub struct Connection {
    socket: Socket,
    sequence: u32,
}

impl Connection {
    pub fn open(protocol: isize) -> io::Result<Self> {
        let socket = Socket::new(protocol)?;
        socket.connect(&SocketAddr::new(0, 0))?;
        Ok(Self { socket, sequence: 0 })
    }

    /// Hands over the body of each reply, up to the acknowledgement or the end of the dump.
    fn ask(&mut self, kind: u16, flags: u16, body: &[u8], mut each: impl FnMut(&[u8])) -> io::Result<()> {
        self.sequence = self.sequence.wrapping_add(1);
        let mut request = [&[0; HEADER], body].concat();
        let length = u32::try_from(request.len()).map_err(io::Error::other)?;
        let mut header = NetlinkBuffer::new(&mut request);
        header.set_length(length);
        header.set_message_type(kind);
        header.set_flags(NLM_F_REQUEST | flags);
        header.set_sequence_number(self.sequence);
        self.socket.send(&request, 0)?;
        let mut replies = Vec::with_capacity(REPLY);
        loop {
            replies.clear();
            self.socket.recv(&mut replies, 0)?;
            let mut rest = &replies[..];
            while !rest.is_empty() {
                let message = NetlinkBuffer::new_checked(rest).map_err(io::Error::other)?;
                let body = &rest[HEADER..message.length() as usize];
                rest = rest.get((HEADER + body.len()).next_multiple_of(4)..).unwrap_or_default();
                match i32::from(message.message_type()) {
                    _ if message.sequence_number() != self.sequence => {}
                    libc::NLMSG_DONE | libc::NLMSG_ERROR => {
                        let code = body.first_chunk().map_or(0, |code| i32::from_ne_bytes(*code));
                        return if code < 0 { Err(io::Error::from_raw_os_error(-code)) } else { Ok(()) };
                    }
                    _ => each(body),
                }
            }
        }
    }

    pub fn dump(&mut self, kind: u16, attributes: &[u8], mut each: impl FnMut(Attributes)) -> io::Result<()> {
        self.ask(kind, NLM_F_DUMP, attributes, |body| each(Attributes(body)))
    }
}

/// A connection to one generic family.
pub struct Generic {
    connection: Connection,
    family: u16,
}

impl Generic {
    pub fn open(name: &str) -> io::Result<Self> {
        let mut controller = Self { connection: Connection::open(NETLINK_GENERIC)?, family: CONTROLLER };
        let (name, mut family) = (attribute(FAMILY_NAME, &[name.as_bytes(), b"\0"].concat()), None);
        controller.ask(GET_FAMILY, NLM_F_ACK, &name, |reply| family = reply.number(FAMILY_ID))?;
        Ok(Self { family: family.ok_or(io::ErrorKind::NotFound)?, ..controller })
    }

    /// Each message begins with its command and a version.
    fn ask(&mut self, command: u8, flags: u16, attributes: &[u8], mut each: impl FnMut(Attributes)) -> io::Result<()> {
        let body = [&[command, 1, 0, 0], attributes].concat();
        self.connection.ask(self.family, flags, &body, |reply| each(Attributes(reply.get(4..).unwrap_or_default())))
    }

    pub fn dump(&mut self, command: u8, attributes: &[u8], each: impl FnMut(Attributes)) -> io::Result<()> {
        self.ask(command, NLM_F_DUMP, attributes, each)
    }
}
