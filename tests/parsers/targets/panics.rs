//! Tells the Raft library's assertions from other panics. See docs/fuzzing.md.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    static IS_EXCUSING: Cell<bool> = const { Cell::new(false) };
    static IS_EXCUSED: Cell<bool> = const { Cell::new(false) };
}

/// False if the Raft library panics.
pub fn excusing_raft(work: impl FnOnce() -> bool) -> bool {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        // libFuzzer's hook aborts.
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let is_in_raft = info.location().is_some_and(|at| at.file().contains("/raft-0."));
            IS_EXCUSED.set(IS_EXCUSING.get() && is_in_raft);
            if !IS_EXCUSED.get() {
                report(info);
            }
        }));
    });
    IS_EXCUSING.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_EXCUSING.set(false);
    outcome
        .unwrap_or_else(|cause| if IS_EXCUSED.take() { false } else { panic::resume_unwind(cause) })
}
