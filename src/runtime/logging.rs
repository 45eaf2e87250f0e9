//! Log lines on standard error, limited so that no flood of failures can wear the card.

use std::io::Write;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use log::{Level, LevelFilter, Metadata, Record};

use crate::broker::CLIENT_LOG;

/// The lines of a burst, and the period for each after that: for the node's own lines, and for those
/// that anyone on the network can cause, which must not crowd the others out.
const RATES: [(u32, Duration); 2] = [(200, Duration::from_secs(10)), (30, Duration::from_mins(5))];
const LINE_BYTES_MAX: usize = 1000;

struct Logger(Mutex<[Allowance; 2]>);

struct Allowance {
    /// When the lines written so far will have been paid for.
    paid_at: Option<Instant>,
    dropped: u64,
}

static LOGGER: Logger = Logger(Mutex::new([const { Allowance { paid_at: None, dropped: 0 } }; 2]));

pub fn start(level: LevelFilter) {
    let _ = log::set_logger(&LOGGER);
    log::set_max_level(level);
}

/// systemd names the stream that it reads, so that a redirected one is not mistaken for it.
static IS_JOURNAL: LazyLock<bool> = LazyLock::new(|| {
    let own = rustix::fs::fstat(std::io::stderr()).map(|it| format!("{}:{}", it.st_dev, it.st_ino));
    own.is_ok_and(|own| std::env::var("JOURNAL_STREAM").is_ok_and(|named| named == own))
});

/// How a line tells the journal its level, or `None` if lines do not go there.
pub fn journal_prefix(level: Level) -> Option<&'static str> {
    IS_JOURNAL.then_some(match level {
        Level::Error => "<3>",
        Level::Warn => "<4>",
        Level::Info => "<6>",
        Level::Debug | Level::Trace => "<7>",
    })
}

impl log::Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("pipit")
    }

    fn log(&self, record: &Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let (now, kind) = (Instant::now(), usize::from(record.target() == CLIENT_LOG));
        let mut allowances = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (allowance, (burst, period)) = (&mut allowances[kind], RATES[kind]);
        let paid_at = allowance.paid_at.map_or(now, |at| at.max(now));
        if paid_at >= now + period * burst && log::max_level() < Level::Debug {
            allowance.dropped += 1;
            return;
        }
        allowance.paid_at = Some(paid_at + period);
        // Names come from clients, and must not be able to forge a line or drive a terminal.
        let is_unsafe = |c: char| {
            c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        };
        let mut text = record.args().to_string().replace(is_unsafe, "\u{fffd}");
        text.truncate(text.floor_char_boundary(LINE_BYTES_MAX));
        let level = journal_prefix(record.level())
            .map_or_else(|| format!("{:5} ", record.level()), String::from);
        let line = match std::mem::take(&mut allowance.dropped) {
            0 => format!("{level}{text}\n"),
            dropped => format!("{level}{text} (after {dropped} lines that were left out)\n"),
        };
        let _ = std::io::stderr().write_all(line.as_bytes());
    }

    fn flush(&self) {}
}
