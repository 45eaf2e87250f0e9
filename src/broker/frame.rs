//! A request's bytes, without their length.

use std::ops::{Deref, DerefMut, Range};

use bytes::Bytes;

use crate::store::Buffer;

pub enum Frame<'a> {
    Lent(&'a mut [u8]),
    /// In this part of a buffer that holds nothing else, so that its batches can stay where they are.
    Given(Buffer, Range<usize>),
}

impl Frame<'_> {
    /// Leaves nothing, if there is a buffer to take. Gives all of it, and the request's place there.
    pub(super) fn take(&mut self) -> Option<(Bytes, Range<usize>)> {
        match std::mem::replace(self, Self::Lent(&mut [])) {
            Self::Given(buffer, place) => Some((buffer.freeze(), place)),
            lent => {
                *self = lent;
                None
            }
        }
    }
}

impl Deref for Frame<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Lent(bytes) => bytes,
            Self::Given(buffer, place) => &buffer[place.clone()],
        }
    }
}

impl DerefMut for Frame<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Lent(bytes) => bytes,
            Self::Given(buffer, place) => &mut buffer[place.clone()],
        }
    }
}
