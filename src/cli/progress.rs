//! One line at a terminal that shows how far long work has come.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

const EVERY: Duration = Duration::from_secs(1);

static WIDTH_SHOWN: AtomicUsize = AtomicUsize::new(0);

pub struct Progress {
    next: Option<Instant>,
}

impl Progress {
    pub fn new(is_wanted: bool) -> Self {
        Self { next: (is_wanted && io::stderr().is_terminal()).then(|| Instant::now() + EVERY) }
    }

    pub fn show(&mut self, text: &dyn Fn() -> String) {
        if self.next.is_some_and(|next| next <= Instant::now()) {
            self.next = Some(Instant::now() + EVERY);
            let text = text();
            erase();
            WIDTH_SHOWN.store(text.len(), Ordering::Relaxed);
            let _ = io::stderr().write_all(text.as_bytes());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        erase();
    }
}

pub fn erase() {
    if let width @ 1.. = WIDTH_SHOWN.swap(0, Ordering::Relaxed) {
        let _ = io::stderr().write_all(format!("\r{:width$}\r", "").as_bytes());
    }
}
