//! Waits out trouble that may pass.

use std::time::{Duration, Instant};

use crate::cli::{Failure, say};
use crate::client::Setback;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// Shorter trouble, such as a new topic getting its leaders, is not worth a line.
const QUIET_PERIOD: Duration = Duration::from_secs(5);

/// One spell of trouble.
pub struct Patience {
    limit: Duration,
    since: Option<Instant>,
    pause: Duration,
    has_told: bool,
}

impl Patience {
    pub fn new(limit: Duration) -> Self {
        Self { limit, since: None, pause: FIRST_PAUSE, has_told: false }
    }

    /// Pauses before another try, or gives up.
    pub fn endure(&mut self, setback: Setback) -> Result<(), Failure> {
        let waited = self.since.get_or_insert_with(Instant::now).elapsed();
        let failure = match setback {
            Setback::Passing(failure) if waited < self.limit => failure,
            setback => return Err(setback.into_failure()),
        };
        if waited >= QUIET_PERIOD && !self.has_told {
            self.has_told = true;
            say(failure.and("still trying"));
        }
        std::thread::sleep(self.pause);
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        Ok(())
    }

    /// The trouble is over.
    pub fn recover(&mut self) {
        if self.has_told {
            say("working again");
        }
        *self = Self::new(self.limit);
    }

    /// Tries until `attempt` succeeds. The time of the first attempt counts.
    pub fn retry<T>(
        mut self,
        mut attempt: impl FnMut() -> Result<T, Setback>,
    ) -> Result<T, Failure> {
        self.since = Some(Instant::now());
        loop {
            match attempt() {
                Ok(value) => {
                    self.recover();
                    return Ok(value);
                }
                Err(setback) => self.endure(setback)?,
            }
        }
    }
}
