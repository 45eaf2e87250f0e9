//! The regular expressions by which clients name topics and transactional ids.

use regex_lite::{Regex, RegexBuilder};

/// With the next, this bounds the time that a match takes for each byte of a name.
const TEXT_BYTES_MAX: usize = 4096;
const COMPILED_BYTES_MAX: usize = 64 << 10;

/// Matches whole names, as in Kafka.
#[derive(Clone)]
pub struct Pattern(Regex);

impl Pattern {
    pub fn new(text: &str) -> Result<Self, String> {
        if text.len() > TEXT_BYTES_MAX {
            return Err(format!("the pattern is longer than {TEXT_BYTES_MAX} bytes"));
        }
        let build = |text: &str| RegexBuilder::new(text).size_limit(COMPILED_BYTES_MAX).build();
        // On its own first, or "a)(b" would pass.
        let whole = build(text).and_then(|_| build(&format!("^(?:{text})$")));
        whole.map(Self).map_err(|cause| format!("the pattern {text:?} is not valid: {cause}"))
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}
