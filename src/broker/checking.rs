//! Checking the batches of a Produce request, and bringing them into their topics' codecs.

use std::ops::Range;

use crate::store::Buffer;
use crate::wire::ids::LogId;
use crate::wire::kafka::{ErrorCode, ReplyTo};
use crate::wire::records::{self, Refusal, Rules};

/// Clients make no larger batches unless they are told to.
const LIGHT_BATCH_BYTES: usize = (1 << 20) + (64 << 10);
/// Of the largest size. The producer sends the rest of such a request again.
const BATCHES_PER_JOB: usize = 8;
const TOO_MUCH: &str = "the request holds too much to decompress or to compress at once";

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
    pub is_heavy: bool,
    checked: usize,
    left_to_blame: usize,
}

impl Part {
    pub fn may_be_recoded(&self) -> bool {
        self.target.is_ok_and(|(_, rules)| rules.compression.is_some())
    }

    /// For one that needs no codec.
    pub fn is_flawless(&self, body: &[u8]) -> bool {
        self.target.is_ok_and(|(_, rules)| records::is_flawless(&body[self.range.clone()], rules))
    }

    fn check(
        &mut self,
        body: &mut [u8],
        rules: Rules,
        scratch: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        let batch = &mut body[self.range.clone()];
        records::check_produced(batch, rules, scratch)?;
        self.recoded = records::recode(batch, rules, scratch)?;
        Ok(())
    }

    fn refuse(
        &mut self,
        Refusal { code, message, mut records }: Refusal,
        left_to_blame: &mut usize,
    ) {
        records.truncate(*left_to_blame);
        records.shrink_to_fit();
        *left_to_blame -= records.len();
        (self.target, self.records_at_fault) = (Err(Failure(code, Some(message))), records);
    }
}

impl Checking {
    pub fn new(to: ReplyTo, body: Buffer, parts: Vec<Part>) -> Self {
        let is_heavy = parts.iter().any(Part::may_be_recoded);
        Self { to, body, parts, is_heavy, checked: 0, left_to_blame: records::RECORDS_BLAMED_MAX }
    }

    /// Whether it is done. If not, it is to be run again as a heavy job.
    pub fn is_done(&self) -> bool {
        self.checked == self.parts.len()
    }

    pub fn run(&mut self, scratch: &mut Vec<u8>) {
        let (mut decompressed_bytes, mut recoded_bytes) = (0, 0);
        for part in &mut self.parts[self.checked..] {
            if let Ok((_, mut rules)) = part.target {
                let most = rules.max_records_bytes;
                if !self.is_heavy {
                    rules.max_records_bytes = most.min(LIGHT_BATCH_BYTES);
                }
                let is_spent = decompressed_bytes >= BATCHES_PER_JOB * rules.max_records_bytes
                    || recoded_bytes >= most / 2;
                scratch.clear();
                let outcome = (!is_spent).then(|| part.check(&mut self.body, rules, scratch));
                match outcome {
                    None | Some(Err(Refusal { code: ErrorCode::MESSAGE_TOO_LARGE, .. }))
                        if !self.is_heavy =>
                    {
                        return;
                    }
                    None => {
                        part.target = Err(Failure(ErrorCode::REQUEST_TIMED_OUT, Some(TOO_MUCH)))
                    }
                    Some(Err(refusal)) => {
                        // How far it got is not known.
                        decompressed_bytes += rules.max_records_bytes;
                        part.refuse(refusal, &mut self.left_to_blame);
                    }
                    Some(Ok(())) => decompressed_bytes += scratch.len(),
                }
                recoded_bytes += part.recoded.as_ref().map_or(0, Vec::len);
            }
            self.checked += 1;
        }
    }
}

impl From<ErrorCode> for Failure {
    fn from(code: ErrorCode) -> Self {
        Self(code, None)
    }
}

/// For a request that needs no codec.
pub fn check(body: &mut [u8], parts: &mut [Part]) {
    let mut left_to_blame = records::RECORDS_BLAMED_MAX;
    for part in parts {
        if let Ok((_, rules)) = part.target
            && let Err(refusal) = part.check(body, rules, &mut Vec::new())
        {
            part.refuse(refusal, &mut left_to_blame);
        }
    }
}
