//! Splits input into lines as it arrives, however the file was saved.
//!
//! A byte order mark is dropped, and UTF-16 behind one becomes UTF-8. All other bytes pass
//! unchanged. A line ends with LF or CRLF; with CR alone only if the input shows no LF at all.

use std::mem::take;

/// A round number that leaves room in a batch of Kafka's default size.
pub const MAX_LINE_BYTES: usize = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadLine {
    TooLong,
    BrokenUtf16,
}

#[derive(Clone, Copy)]
enum Encoding {
    Bytes,
    Utf16(fn([u8; 2]) -> u16),
}

const MARKS: [(&[u8], Encoding); 3] = [
    (b"\xef\xbb\xbf", Encoding::Bytes),
    (b"\xff\xfe", Encoding::Utf16(u16::from_le_bytes)),
    (b"\xfe\xff", Encoding::Utf16(u16::from_be_bytes)),
];

#[derive(Default)]
pub struct Lines {
    encoding: Option<Encoding>,
    /// Part of a mark or of a UTF-16 character.
    undecoded: Vec<u8>,
    text: Vec<u8>,
    /// Where the next line starts in `text`, and how much of it is known to hold no terminator.
    start: usize,
    searched: usize,
    terminator: Option<u8>,
    is_broken: bool,
    has_ended: bool,
}

impl Lines {
    /// Takes more input, after `next` has run dry. An empty chunk is the end.
    pub fn feed(&mut self, chunk: &[u8]) {
        self.has_ended = chunk.is_empty();
        self.text.drain(..take(&mut self.start));
        self.undecoded.extend_from_slice(chunk);
        self.encoding = self.encoding.or_else(|| self.read_mark());
        match self.encoding {
            None => {}
            Some(Encoding::Bytes) => self.text.append(&mut self.undecoded),
            Some(Encoding::Utf16(unit)) => self.decode_utf16(unit),
        }
    }

    fn read_mark(&mut self) -> Option<Encoding> {
        if let Some((mark, encoding)) = MARKS.iter().find(|it| self.undecoded.starts_with(it.0)) {
            self.undecoded.drain(..mark.len());
            return Some(*encoding);
        }
        let may_become_one = MARKS.iter().any(|(mark, _)| mark.starts_with(&self.undecoded));
        (self.has_ended || !may_become_one).then_some(Encoding::Bytes)
    }

    fn decode_utf16(&mut self, unit: fn([u8; 2]) -> u16) {
        let (pairs, _) = self.undecoded.as_chunks();
        let mut used = 0;
        for character in char::decode_utf16(pairs.iter().copied().map(unit)).map_while(Result::ok) {
            self.text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            used += 2 * character.len_utf16();
        }
        self.undecoded.drain(..used);
        // A character takes at most four bytes, so fewer may still be the start of one.
        self.is_broken = self.undecoded.len() >= if self.has_ended { 1 } else { 4 };
    }

    /// The next whole line, without its ending.
    pub fn next(&mut self) -> Result<Option<&[u8]>, BadLine> {
        let rest = &self.text[self.start..];
        let terminator = self.terminator.unwrap_or(b'\n');
        let found = rest[self.searched..].iter().position(|&byte| byte == terminator);
        // One more for the CR of a CRLF.
        let is_overlong = rest.len() > MAX_LINE_BYTES + 1;
        let (length, ending) = match found {
            Some(index) => (self.searched + index, 1),
            None if self.terminator.is_none() && (self.has_ended || is_overlong) => {
                (self.terminator, self.searched) = (Some(b'\r'), 0);
                return self.next();
            }
            None if is_overlong => return Err(BadLine::TooLong),
            None if self.is_broken => return Err(BadLine::BrokenUtf16),
            None if self.has_ended && !rest.is_empty() => (rest.len(), 0),
            None => {
                self.searched = rest.len();
                return Ok(None);
            }
        };
        let line = &self.text[self.start..][..length];
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        if line.len() > MAX_LINE_BYTES {
            return Err(BadLine::TooLong);
        }
        (self.start, self.searched) = (self.start + length + ending, 0);
        self.terminator = Some(terminator);
        Ok(Some(line))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split_in_chunks(input: &[u8], chunk_bytes: usize) -> (Vec<Vec<u8>>, Option<BadLine>) {
        let (mut lines, mut found) = (Lines::default(), Vec::new());
        for chunk in input.chunks(chunk_bytes).chain([&[][..]]) {
            lines.feed(chunk);
            while let Some(line) = lines.next().transpose() {
                match line {
                    Ok(line) => found.push(line.to_vec()),
                    Err(bad) => return (found, Some(bad)),
                }
            }
        }
        (found, None)
    }

    #[track_caller]
    fn expect(input: &[u8], lines: &[&[u8]], error: Option<BadLine>) {
        for chunk_bytes in [1, 2, 3, 5, 1 << 16] {
            let (found, bad) = split_in_chunks(input, chunk_bytes);
            assert!(found == lines, "other lines in chunks of {chunk_bytes}");
            assert_eq!(bad, error, "in chunks of {chunk_bytes}");
        }
    }

    fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(bytes).collect()
    }

    #[test]
    fn every_way_of_saving_gives_the_same_lines() {
        let lines = ["21.5 °C".as_bytes(), b"", "🌡 ok".as_bytes()];
        for text in ["21.5 °C\n\n🌡 ok\n", "21.5 °C\r\n\r\n🌡 ok", "21.5 °C\r\r🌡 ok\r"] {
            expect(text.as_bytes(), &lines, None);
            expect(format!("\u{feff}{text}").as_bytes(), &lines, None);
            expect(&utf16(text, u16::to_le_bytes), &lines, None);
            expect(&utf16(text, u16::to_be_bytes), &lines, None);
        }
    }

    #[test]
    fn other_bytes_pass_unchanged() {
        expect(b"21.5 \xb0C\n\0\xff\xfe\na\rb\n", &[b"21.5 \xb0C", b"\0\xff\xfe", b"a\rb"], None);
        expect(b"\xef\xbb", &[b"\xef\xbb"], None);
        expect(b"\xef\xbb\xbf", &[], None);
        expect(b"", &[], None);
    }

    #[test]
    fn a_line_is_given_as_soon_as_it_ends() {
        let mut lines = Lines::default();
        lines.feed(b"\n");
        assert_eq!(lines.next(), Ok(Some(&b""[..])));
        lines.feed(b"1\n2");
        assert_eq!(lines.next(), Ok(Some(&b"1"[..])));
        assert_eq!(lines.next(), Ok(None));
    }

    #[test]
    fn broken_utf16_stops_at_its_line() {
        let whole = utf16("a\nb", u16::to_le_bytes);
        for tail in [&b"x"[..], b"\x00\xd8", b"\x00\xdc\n\0c\0"] {
            expect(&[&whole, tail].concat(), &[b"a"], Some(BadLine::BrokenUtf16));
        }
    }

    #[test]
    fn the_limit_on_a_line_is_exact() {
        let longest = vec![b'x'; MAX_LINE_BYTES];
        let input = [&longest[..], b"\r\n", &longest, b"x\nnever"].concat();
        expect(&input, &[&longest], Some(BadLine::TooLong));
    }
}
