//! The date, and whether it can be believed.

use std::time::Duration;

/// The time since 1970. The standard library asks in 32 bits on 32-bit boards, which ends in 2038.
/// Elsewhere it is used, since it asks through libc, where the tests can set the date.
#[allow(clippy::disallowed_methods, reason = "only where time_t has 64 bits")]
pub fn now() -> Duration {
    if cfg!(target_pointer_width = "64") {
        return std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    }
    rustix::time::clock_gettime(rustix::time::ClockId::Realtime).try_into().unwrap_or_default()
}

/// The kernel's own word, which every time daemon keeps up to date.
#[allow(unsafe_code, reason = "no safe crate wraps adjtimex")]
pub fn is_synchronised() -> bool {
    // SAFETY: a `timex` of zeros is valid, and with no mode bits set the call only fills it in.
    let state = unsafe { libc::adjtimex(&mut std::mem::zeroed()) };
    (libc::TIME_OK..libc::TIME_ERROR).contains(&state)
}
