//! Reading what was set aside of one topic, a piece at a time, while the broker runs.

use std::io;

use super::aside::{SET_ASIDE, place_of};
use super::disk::{Disk, Open, PAGE_BYTES, if_present};
use super::format::Kind;
use super::segment::FILLER;
use crate::wire::batch::{MAX_BATCH_BYTES, batches};
use crate::wire::ids::TopicId;
use crate::wire::manage::{Bookmark, Leaf};

const LEAF_BYTES: u64 = 128 << 10;
/// A batch's offset, and the length of the rest.
const PREFIX_BYTES: usize = 12;

/// The next whole batches from `from` on. `None` at the end. The bookmark is only compared with the
/// names that are there, so it leads to no other file.
pub fn read_set_aside(
    disk: &dyn Disk,
    topic: TopicId,
    from: &Bookmark,
) -> io::Result<Option<(Leaf, Vec<u8>)>> {
    for folder in if_present(disk.list(SET_ASIDE))?.unwrap_or_default() {
        let place =
            place_of(&folder).filter(|(log, _)| log.topic == topic && folder >= from.folder);
        let Some((log, first_offset)) = place else { continue };
        for file in disk.list(&format!("{SET_ASIDE}/{folder}"))? {
            let position = match (&folder, &file).cmp(&(&from.folder, &from.file)) {
                std::cmp::Ordering::Less => continue,
                std::cmp::Ordering::Equal => from.position,
                std::cmp::Ordering::Greater => Kind::Segment.header().len() as u64,
            };
            let mut source = disk.open(&format!("{SET_ASIDE}/{folder}/{file}"), Open::Read)?;
            let Some(left @ 1..) = source.size()?.checked_sub(position) else { continue };
            let mut prefix = [0; PREFIX_BYTES];
            source.read_what_is_readable(position, &mut prefix);
            let declared =
                u32::from_be_bytes([prefix[8], prefix[9], prefix[10], prefix[11]]) as usize;
            let first =
                if declared <= MAX_BATCH_BYTES { (PREFIX_BYTES + declared) as u64 } else { 0 };
            let mut bytes = vec![0; first.max(LEAF_BYTES).min(left) as usize];
            source.read_what_is_readable(position, &mut bytes);
            let sound: usize = batches(&bytes)
                .take_while(|it| it.checksum_holds())
                .map(|it| it.bytes().len())
                .sum();
            let (position, is_damaged) = match sound {
                0 if prefix[0] == FILLER => {
                    ((position + 1).next_multiple_of(PAGE_BYTES as u64), false)
                }
                0 => (u64::MAX, bytes.iter().any(|&byte| byte != 0)),
                _ => (position + sound as u64, false),
            };
            bytes.truncate(sound);
            let next = Bookmark { folder, file, position };
            return Ok(Some((
                Leaf { partition: log.partition, first_offset, is_damaged, next },
                bytes,
            )));
        }
    }
    Ok(None)
}
