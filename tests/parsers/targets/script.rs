//! Inputs that have several parts. Each is a byte that says its kind, and then its content.
//!
//! Parts are divided by a mark and have no length, so that mutation can lengthen and reorder them.

const MARK: &[u8] = b"\n\xf5\xf6\n";

pub fn parts(input: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    let mut rest = Some(input);
    let pieces = std::iter::from_fn(move || {
        let bytes = rest?;
        let end =
            (0..bytes.len()).find(|&at| bytes[at] == MARK[0] && bytes[at..].starts_with(MARK));
        rest = end.map(|end| &bytes[end + MARK.len()..]);
        Some(&bytes[..end.unwrap_or(bytes.len())])
    });
    pieces.filter_map(|piece| piece.split_first().map(|(&kind, content)| (kind, content)))
}

pub fn part(kind: u8, content: &[&[u8]]) -> Vec<u8> {
    [&[kind][..], &content.concat(), MARK].concat()
}
