//! The primitive types of Kafka's protocol: numbers, strings, bytes, arrays and tagged fields.

use std::borrow::Cow;
use std::fmt;

pub type Uuid = [u8; 16];
/// Text for people, which accompanies an error code.
pub type ErrorMessage<'a> = Option<Cow<'a, str>>;

/// Kafka holds strings to this length in every version.
pub const MAX_STRING_BYTES: usize = i16::MAX as usize;
/// Memory that the arrays of one message may take. It holds the metadata of all 20,000 partitions
/// that a cluster may have, which is the largest message in ordinary use.
pub const ELEMENT_BUDGET_BYTES: usize = 4 << 20;

/// Why some bytes are not the message they should be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Malformed {
    Truncated,
    BadLength,
    UnexpectedNull,
    NotUtf8,
    TooManyElements,
}

impl fmt::Display for Malformed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Truncated => "it ends in the middle of a field",
            Self::BadLength => "it declares an impossible length",
            Self::UnexpectedNull => "a required field is null",
            Self::NotUtf8 => "a string is not UTF-8",
            Self::TooManyElements => "its lists hold too many elements (limits.request_elements)",
        })
    }
}

impl std::error::Error for Malformed {}

pub trait Decode<'a>: Sized {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed>;
}

pub trait Encode {
    fn encode(&self, writer: &mut Writer<'_>);
}

/// The size of a length in the versions that are not flexible.
#[derive(Clone, Copy)]
enum Prefix {
    Short,
    Long,
}

type TaggedFieldReader<'f, 'a> = dyn FnMut(u32, &mut Reader<'a>) -> Result<(), Malformed> + 'f;

pub struct Reader<'a> {
    bytes: &'a [u8],
    version: i16,
    flexible: bool,
    budget_bytes: usize,
    elements_left: usize,
}

impl<'a> Reader<'a> {
    /// A flexible version has variable-length lengths, and tagged fields after each structure.
    pub fn new(bytes: &'a [u8], version: i16, flexible: bool) -> Self {
        Self {
            bytes,
            version,
            flexible,
            budget_bytes: ELEMENT_BUDGET_BYTES,
            elements_left: usize::MAX,
        }
    }

    pub fn with_max_elements(self, elements_left: usize) -> Self {
        Self { elements_left, ..self }
    }

    pub fn version(&self) -> i16 {
        self.version
    }

    pub fn rest(&self) -> &'a [u8] {
        self.bytes
    }

    pub fn read<T: Decode<'a>>(&mut self) -> Result<T, Malformed> {
        T::decode(self)
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        let (head, rest) = self.bytes.split_at_checked(length).ok_or(Malformed::Truncated)?;
        self.bytes = rest;
        Ok(head)
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (head, rest) = self.bytes.split_first_chunk().ok_or(Malformed::Truncated)?;
        self.bytes = rest;
        Ok(*head)
    }

    fn varint(&mut self) -> Result<u32, Malformed> {
        let mut value = 0;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.fixed()?;
            value |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Malformed::BadLength)
    }

    fn length(&mut self, prefix: Prefix) -> Result<Option<usize>, Malformed> {
        Ok(match prefix {
            _ if self.flexible => (self.varint()? as usize).checked_sub(1),
            Prefix::Short => usize::try_from(self.read::<i16>()?).ok(),
            Prefix::Long => usize::try_from(self.read::<i32>()?).ok(),
        })
    }

    /// Bytes with the length of a string before them, whether or not they are text.
    pub(super) fn raw_string(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        match self.length(Prefix::Short)? {
            Some(length) if length > MAX_STRING_BYTES => Err(Malformed::BadLength),
            length => length.map(|length| self.take(length)).transpose(),
        }
    }

    fn spend(&mut self, bytes: usize) -> Result<(), Malformed> {
        self.budget_bytes =
            self.budget_bytes.checked_sub(bytes).ok_or(Malformed::TooManyElements)?;
        Ok(())
    }

    /// Offers each tagged field to `read_field`, which may ignore it.
    pub fn tagged_fields(
        &mut self,
        read_field: &mut TaggedFieldReader<'_, 'a>,
    ) -> Result<(), Malformed> {
        if !self.flexible {
            return Ok(());
        }
        for _ in 0..self.varint()? {
            let tag = self.varint()?;
            let length = self.varint()? as usize;
            let field = self.take(length)?;
            let rest = std::mem::replace(&mut self.bytes, field);
            read_field(tag, self)?;
            self.bytes = rest;
        }
        Ok(())
    }
}

pub struct Writer<'a> {
    out: &'a mut Vec<u8>,
    version: i16,
    flexible: bool,
}

impl<'a> Writer<'a> {
    pub fn new(out: &'a mut Vec<u8>, version: i16, flexible: bool) -> Self {
        Self { out, version, flexible }
    }

    pub fn version(&self) -> i16 {
        self.version
    }

    fn put(&mut self, bytes: &[u8]) {
        self.out.extend_from_slice(bytes);
    }

    fn varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.out.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.out.push(value as u8);
    }

    fn length(&mut self, prefix: Prefix, length: Option<usize>) {
        match prefix {
            _ if self.flexible => self.varint(length.map_or(0, |length| length + 1)),
            Prefix::Short => length.map_or(-1, |length| length as i16).encode(self),
            Prefix::Long => length.map_or(-1, |length| length as i32).encode(self),
        }
    }

    /// Ends a structure with those of its tagged fields that are present, given in order of tag.
    pub fn tagged_fields(&mut self, fields: &[(usize, Option<&dyn Encode>)]) {
        if !self.flexible {
            return;
        }
        self.varint(fields.iter().filter(|(_, field)| field.is_some()).count());
        for &(tag, field) in fields {
            let Some(field) = field else { continue };
            self.varint(tag);
            let start = self.out.len();
            field.encode(self);
            // The length comes first, but its own size is known only now.
            let length = self.out.len() - start;
            self.varint(length);
            self.out[start..].rotate_left(length);
        }
    }
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Decode<'_> for $number {
            fn decode(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
                reader.fixed().map(Self::from_be_bytes)
            }
        }

        impl Encode for $number {
            fn encode(&self, writer: &mut Writer<'_>) {
                writer.put(&self.to_be_bytes());
            }
        }
    )*};
}

numbers!(i8, i16, u16, i32, i64, f64);

impl Decode<'_> for bool {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(reader.read::<i8>()? != 0)
    }
}

impl Encode for bool {
    fn encode(&self, writer: &mut Writer<'_>) {
        i8::from(*self).encode(writer);
    }
}

impl Decode<'_> for Uuid {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.fixed()
    }
}

impl Encode for Uuid {
    fn encode(&self, writer: &mut Writer<'_>) {
        writer.put(self);
    }
}

impl<'a> Decode<'a> for Option<&'a str> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        reader.raw_string()?.map(str::from_utf8).transpose().map_err(|_| Malformed::NotUtf8)
    }
}

impl Encode for Option<&str> {
    fn encode(&self, writer: &mut Writer<'_>) {
        match self {
            Some(text) => text.encode(writer),
            None => writer.length(Prefix::Short, None),
        }
    }
}

impl<'a> Decode<'a> for &'a str {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        reader.read::<Option<Self>>()?.ok_or(Malformed::UnexpectedNull)
    }
}

impl Encode for &str {
    fn encode(&self, writer: &mut Writer<'_>) {
        // An error message that quotes a client's longest string would not fit.
        let length = self.floor_char_boundary(MAX_STRING_BYTES);
        writer.length(Prefix::Short, Some(length));
        writer.put(&self.as_bytes()[..length]);
    }
}

impl<'a> Decode<'a> for ErrorMessage<'a> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        Ok(reader.read::<Option<&str>>()?.map(Cow::Borrowed))
    }
}

impl Encode for ErrorMessage<'_> {
    fn encode(&self, writer: &mut Writer<'_>) {
        self.as_deref().encode(writer);
    }
}

/// Null reads as empty and is never written: no message gives it a meaning of its own, and some
/// clients fail on null records.
impl<'a> Decode<'a> for &'a [u8] {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let length = reader.length(Prefix::Long)?;
        reader.take(length.unwrap_or(0))
    }
}

impl Encode for &[u8] {
    fn encode(&self, writer: &mut Writer<'_>) {
        writer.length(Prefix::Long, Some(self.len()));
        writer.put(self);
    }
}

impl<'a, T: Decode<'a>> Decode<'a> for Option<Vec<T>> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let Some(count) = reader.length(Prefix::Long)? else { return Ok(None) };
        let mut elements = Vec::new();
        while elements.len() < count {
            let element = reader.read()?;
            reader.elements_left =
                reader.elements_left.checked_sub(1).ok_or(Malformed::TooManyElements)?;
            if elements.len() == elements.capacity() {
                // The declared count may only trim growth that real elements have earned.
                let more = elements.len().max(4).min(count - elements.len());
                reader.spend(more * size_of::<T>())?;
                elements.reserve_exact(more);
            }
            elements.push(element);
        }
        Ok(Some(elements))
    }
}

impl<T: Encode> Encode for Option<Vec<T>> {
    fn encode(&self, writer: &mut Writer<'_>) {
        match self {
            Some(elements) => elements.encode(writer),
            None => writer.length(Prefix::Long, None),
        }
    }
}

impl<'a, T: Decode<'a>> Decode<'a> for Vec<T> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        reader.read::<Option<Self>>()?.ok_or(Malformed::UnexpectedNull)
    }
}

impl<T: Encode> Encode for Vec<T> {
    fn encode(&self, writer: &mut Writer<'_>) {
        writer.length(Prefix::Long, Some(self.len()));
        self.iter().for_each(|element| element.encode(writer));
    }
}
