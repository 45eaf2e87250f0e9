//! Log lines on standard error, limited so that no flood of failures can wear the card.

use std::io::Write;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use log::{Level, LevelFilter, Metadata, Record};

const BURST_LINES: u32 = 200;
/// After a burst, one line is allowed for each such period.
const LINE_PERIOD: Duration = Duration::from_secs(1);

struct Logger(Mutex<Allowance>);

struct Allowance {
    /// When the lines written so far will have been paid for.
    paid_at: Option<Instant>,
    dropped: u64,
}

static LOGGER: Logger = Logger(Mutex::new(Allowance { paid_at: None, dropped: 0 }));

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
        let (now, mut allowance) =
            (Instant::now(), self.0.lock().unwrap_or_else(PoisonError::into_inner));
        let paid_at = allowance.paid_at.map_or(now, |at| at.max(now));
        if paid_at >= now + LINE_PERIOD * BURST_LINES && log::max_level() < Level::Debug {
            allowance.dropped += 1;
            return;
        }
        allowance.paid_at = Some(paid_at + LINE_PERIOD);
        // Names come from clients, and must not be able to forge a line or drive a terminal.
        let text = record.args().to_string().replace(char::is_control, "\u{fffd}");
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
