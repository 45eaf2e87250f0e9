//! The forwarder's way to the core.

use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use super::{Host, Ledger, Settings, SharedLedger};
use crate::client::Setback;
use crate::wire::ids::{LogId, TopicId};
use crate::wire::kafka::ErrorCode;
use crate::wire::uplink::{Chore, Piece};

/// Room for a stalled card. A leader that dies is noticed sooner, by its link.
const ERRAND_TIMEOUT: Duration = Duration::from_secs(20);

/// Why some work has stopped. Any far transaction that is open must then be aborted.
pub enum Halt {
    /// No topic can go.
    Link(Setback),
    /// Some topics cannot, as the ledger now shows.
    Topics,
    Deposed,
}

impl From<Setback> for Halt {
    fn from(setback: Setback) -> Self {
        Self::Link(setback)
    }
}

pub struct Desk {
    pub host: Arc<dyn Host>,
    pub shared: SharedLedger,
    pub settings: Settings,
    /// The one in which the forwarder works.
    pub tenure: u64,
    pub cluster_id: String,
}

impl Desk {
    pub fn now(&self) -> Duration {
        self.host.now()
    }

    pub fn ledger(&self) -> Result<MutexGuard<'_, Ledger>, Halt> {
        Some(self.shared.lock()).filter(|it| it.tenure == self.tenure).ok_or(Halt::Deposed)
    }

    /// Puts a topic off, and lets the others go on.
    pub fn blame(&self, topic: TopicId, cause: String) -> Halt {
        if let Ok(mut ledger) = self.ledger()
            && let Some(topic) = ledger.topic(topic)
        {
            topic.fail(cause, self.now());
        }
        Halt::Topics
    }

    /// Has a leader on this site do something, and waits for it.
    pub fn run_errand(
        &self,
        log: Option<LogId>,
        chore: Chore,
    ) -> Result<Result<Piece, ErrorCode>, Halt> {
        let mut ledger = self.ledger()?;
        (ledger.errand, ledger.answer) = (Some((log, chore)), None);
        ledger.errand_id += 1;
        drop(ledger);
        self.host.nudge();
        let deadline = self.now() + ERRAND_TIMEOUT;
        loop {
            let answer = self.ledger()?.answer.take();
            match answer {
                Some(answer) => return Ok(answer),
                None if self.now() >= deadline => return Ok(Err(ErrorCode::REQUEST_TIMED_OUT)),
                None if self.host.wait(deadline) => {}
                None => return Err(Halt::Deposed),
            }
        }
    }
}
