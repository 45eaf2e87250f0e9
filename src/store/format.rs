//! The sixteen bytes that open every file: its kind, its format version, and a checksum that tells
//! a newer file from a damaged one.

pub use crate::wire::checksum::of_parts as checksum;

pub const VERSION: u32 = 1;
pub const HEADER_BYTES: usize = 16;

/// The `N` bytes at `start`, which the caller knows to be there.
pub fn field<const N: usize>(bytes: &[u8], start: usize) -> [u8; N] {
    let mut field = [0; N];
    field.copy_from_slice(&bytes[start..start + N]);
    field
}

#[derive(Clone, Copy)]
pub enum Kind {
    Checkpoint,
    Journal,
    Segment,
    Index,
}

impl Kind {
    fn magic(self) -> &'static [u8; 8] {
        match self {
            Self::Checkpoint => b"pipitCKP",
            Self::Journal => b"pipitJNL",
            Self::Segment => b"pipitSEG",
            Self::Index => b"pipitIDX",
        }
    }

    pub fn header(self) -> [u8; HEADER_BYTES] {
        let mut header = [0; HEADER_BYTES];
        header[..8].copy_from_slice(self.magic());
        header[8..12].copy_from_slice(&VERSION.to_le_bytes());
        let sum = checksum(&[&header[..12]]);
        header[12..].copy_from_slice(&sum.to_le_bytes());
        header
    }

    /// The version of a file that starts with `bytes`, unless its header is damaged.
    pub fn version_of(self, bytes: &[u8]) -> Option<u32> {
        let header = bytes.get(..HEADER_BYTES)?;
        let sound = header.starts_with(self.magic())
            && checksum(&[&header[..12]]) == u32::from_le_bytes(field(header, 12));
        sound.then(|| u32::from_le_bytes(field(header, 8)))
    }
}
