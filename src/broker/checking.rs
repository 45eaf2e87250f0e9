//! Checking the batches of a Produce request, and bringing them into their topics' codecs.

use std::ops::Range;

use crate::store::Buffer;
use crate::wire::ids::LogId;
use crate::wire::kafka::{ErrorCode, ReplyTo};
use crate::wire::records::{self, Rules};

/// In one request. The producer sends the rest again.
const RECODED_BYTES_MAX: usize = 8 << 20;
const TOO_MUCH_TO_RECODE: &str =
    "the request holds too much to bring into its topics' compression.type at once";

#[derive(Clone, Copy)]
pub struct Failure(pub ErrorCode, pub Option<&'static str>);

/// One partition of a request.
pub struct Part {
    /// Its batch, within the request's body.
    pub range: Range<usize>,
    pub target: Result<(LogId, Rules), Failure>,
    pub records_at_fault: Vec<i32>,
    /// In place of the batch that was sent, for a topic with a codec of its own.
    pub recoded: Option<Vec<u8>>,
}

/// A request on its way through the job pool.
pub struct Checking {
    pub to: ReplyTo,
    pub body: Buffer,
    pub parts: Vec<Part>,
    pub recodes: bool,
}

impl Part {
    pub fn may_be_recoded(&self) -> bool {
        self.target.is_ok_and(|(_, rules)| rules.compression.is_some())
    }
}

impl Checking {
    pub fn run(&mut self, scratch: &mut Vec<u8>) {
        check(&mut self.body, &mut self.parts, scratch);
        let mut recoded_bytes = 0;
        for part in &mut self.parts {
            let Ok((_, rules @ Rules { compression: Some(_), .. })) = part.target else { continue };
            if recoded_bytes >= RECODED_BYTES_MAX {
                part.target = Err(Failure(ErrorCode::REQUEST_TIMED_OUT, Some(TOO_MUCH_TO_RECODE)));
                continue;
            }
            match records::recode(&self.body[part.range.clone()], rules, scratch) {
                Ok(recoded) => part.recoded = recoded,
                Err(refusal) => part.target = Err(Failure(refusal.code, Some(refusal.message))),
            }
            recoded_bytes += part.recoded.as_ref().map_or(0, Vec::len);
        }
    }
}

impl From<ErrorCode> for Failure {
    fn from(code: ErrorCode) -> Self {
        Self(code, None)
    }
}

pub fn check(body: &mut [u8], parts: &mut [Part], scratch: &mut Vec<u8>) {
    let mut left_to_blame = records::RECORDS_BLAMED_MAX;
    for part in parts {
        if let Ok((_, rules)) = part.target
            && let Err(refusal) =
                records::check_produced(&mut body[part.range.clone()], rules, scratch)
        {
            part.target = Err(Failure(refusal.code, Some(refusal.message)));
            part.records_at_fault = refusal.records;
            part.records_at_fault.truncate(left_to_blame);
            part.records_at_fault.shrink_to_fit();
            left_to_blame -= part.records_at_fault.len();
        }
    }
}
