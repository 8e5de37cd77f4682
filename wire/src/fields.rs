//! Reads a protobuf message's fields in place, for the few messages that the server reads by the million.
//!
//! prost's types allocate for each list and text, and protozero's reader cannot be inlined, which doubles its time.

use prost::encoding::decode_varint;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a field is cut short, or is of the wrong type")]
pub struct Damaged;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    Varint(u64),
    Fixed(u64),
    Bytes(&'a [u8]),
}

#[inline]
fn varint(bytes: &mut &[u8]) -> Result<u64, Damaged> {
    decode_varint(bytes).map_err(|_| Damaged)
}

#[inline]
fn take<'a>(bytes: &mut &'a [u8], length: u64) -> Result<&'a [u8], Damaged> {
    usize::try_from(length).ok().and_then(|length| bytes.split_off(..length)).ok_or(Damaged)
}

#[inline]
fn field<'a>(bytes: &mut &'a [u8]) -> Result<(u64, Value<'a>), Damaged> {
    // Nearly all of a path is short texts and messages, whose key and length are a byte each.
    if let [key @ 8..0x80, length @ ..0x80, rest @ ..] = *bytes
        && key & 7 == 2
        && let Some((value, after)) = rest.split_at_checked((*length).into())
    {
        *bytes = after;
        return Ok(((key >> 3).into(), Value::Bytes(value)));
    }
    any_field(bytes)
}

fn any_field<'a>(bytes: &mut &'a [u8]) -> Result<(u64, Value<'a>), Damaged> {
    let little_endian = |bytes: &[u8]| bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte));
    let key = varint(bytes)?;
    let value = match key & 7 {
        _ if key >> 3 == 0 => return Err(Damaged),
        0 => Value::Varint(varint(bytes)?),
        1 => Value::Fixed(little_endian(take(bytes, 8)?)),
        2 => Value::Bytes(varint(bytes).and_then(|length| take(bytes, length))?),
        5 => Value::Fixed(little_endian(take(bytes, 4)?)),
        // Groups are not in proto3.
        _ => return Err(Damaged),
    };
    Ok((key >> 3, value))
}

/// Each with its number. Nothing follows a damaged one.
#[inline]
pub fn fields(mut message: &[u8]) -> impl Iterator<Item = Result<(u64, Value<'_>), Damaged>> {
    std::iter::from_fn(move || (!message.is_empty()).then(|| field(&mut message).inspect_err(|_| message = &[])))
}

impl<'a> Value<'a> {
    #[inline]
    pub fn number(self) -> Result<u64, Damaged> {
        if let Self::Varint(number) = self { Ok(number) } else { Err(Damaged) }
    }

    /// A `uint32` or an enumeration, of which only the low bits count.
    #[inline]
    #[allow(clippy::cast_possible_truncation)]
    pub fn small_number(self) -> Result<u32, Damaged> {
        self.number().map(|number| number as u32)
    }

    /// An `sint64`.
    #[inline]
    pub fn zigzag(self) -> Result<i64, Damaged> {
        self.number().map(|number| (number >> 1).cast_signed() ^ -(number & 1).cast_signed())
    }

    #[inline]
    pub fn fixed(self) -> Result<u64, Damaged> {
        if let Self::Fixed(number) = self { Ok(number) } else { Err(Damaged) }
    }

    #[inline]
    pub fn bytes(self) -> Result<&'a [u8], Damaged> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(Damaged) }
    }

    #[inline]
    pub fn text(self) -> Result<&'a str, Damaged> {
        str::from_utf8(self.bytes()?).map_err(|_| Damaged)
    }

    /// Adds a repeated field's numbers after the `count` that `into` has. Those that it has no room for are only counted.
    #[inline]
    pub fn add_numbers(self, into: &mut [u64], count: &mut usize) -> Result<(), Damaged> {
        let mut add = |number| {
            into.get_mut(*count).into_iter().for_each(|place| *place = number);
            *count += 1;
        };
        let Self::Bytes(mut packed) = self else { return self.number().map(add) };
        while !packed.is_empty() {
            add(varint(&mut packed)?);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_type_is_read_and_damage_ends_the_message() {
        let message = b"\x08\x96\x01\x11\x01\x02\0\0\0\0\0\x80\x1a\x02hi\x25\x07\0\0\0";
        let values = [Value::Varint(150), Value::Fixed(1 << 63 | 0x201), Value::Bytes(b"hi"), Value::Fixed(7)];
        assert!(fields(message).eq((1..).zip(values).map(Ok)));
        for damaged in [&b"\x1a\x03hi"[..], b"\x08\x96", b"\x00\x01\x08\x01", b"\x0b\x08\x01\x0c", b"\x11\x01"] {
            assert!(fields(damaged).eq([Err(Damaged)]), "{damaged:?}");
        }
        assert_eq!([3, 4, u64::MAX].map(|number| Value::Varint(number).zigzag().unwrap()), [-2, 2, i64::MIN]);
    }

    #[test]
    fn numbers_are_the_same_packed_or_one_by_one() {
        let (mut into, mut count) = ([0; 3], 0);
        for value in [Value::Varint(9), Value::Bytes(b"\x96\x01\x03\x04")] {
            value.add_numbers(&mut into, &mut count).unwrap();
        }
        assert_eq!((into, count), ([9, 150, 3], 4));
    }
}
