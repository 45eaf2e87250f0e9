//! The regular expressions by which clients name topics and transactional ids.

use regex_lite::{Regex, RegexBuilder};

const TEXT_BYTES_MAX: usize = 4096;
/// A pattern weighs the first of these that holds it when compiled, in KiB.
const WEIGHTS: [usize; 5] = [1, 4, 16, 64, 256];

/// Matches whole names, as in Kafka.
pub struct Pattern {
    regex: Regex,
    weight: usize,
}

impl Pattern {
    /// Matches that cost this much in all take two or three million steps, however bad the pattern:
    /// about what the network thread of a small board can spare at a time.
    pub const BUDGET: usize = 50_000;

    pub fn new(text: &str) -> Result<Self, String> {
        if text.len() > TEXT_BYTES_MAX {
            return Err(format!("the pattern is longer than {TEXT_BYTES_MAX} bytes"));
        }
        let build = |text: &str, weight: usize| {
            let regex = RegexBuilder::new(text).size_limit(weight << 10).build();
            regex.map(|regex| Self { regex, weight })
        };
        let ([lighter @ .., heaviest], whole) = (WEIGHTS, format!("^(?:{text})$"));
        // On its own first, or "a)(b" would pass.
        let built = build(text, heaviest).and_then(|_| {
            let light = lighter.into_iter().find_map(|weight| build(&whole, weight).ok());
            light.map_or_else(|| build(&whole, heaviest), Ok)
        });
        built.map_err(|cause| format!("the pattern {text:?} is not valid: {cause}"))
    }

    /// Of matching `name`, at worst.
    pub fn cost(&self, name: &str) -> usize {
        self.weight * (name.len() + 1)
    }

    pub fn matches(&self, name: &str) -> bool {
        self.regex.is_match(name)
    }
}
