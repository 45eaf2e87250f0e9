//! The nodes' log lines, kept for each test thread, and printed if `PIPIT_SIM_LOG` is set.

use std::cell::{Cell, RefCell};
use std::time::Duration;

thread_local! {
    static TIME: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static LINES: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        if log::max_level() == log::Level::Debug {
            println!("{:9.3} {:5} {}", TIME.get().as_secs_f64(), record.level(), record.args());
        }
        LINES.with_borrow_mut(|lines| lines.push(record.args().to_string()));
    }

    fn flush(&self) {}
}

pub fn start() {
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(if std::env::var_os("PIPIT_SIM_LOG").is_some() {
            log::LevelFilter::Debug
        } else {
            log::LevelFilter::Info
        });
    }
    LINES.take();
}

pub fn set_time(now: Duration) {
    TIME.set(now);
}

/// How many lines so far contain `text`.
pub fn count(text: &str) -> usize {
    LINES.with_borrow(|lines| lines.iter().filter(|line| line.contains(text)).count())
}
