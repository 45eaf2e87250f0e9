//! The date, and whether it can be believed.

use std::time::Duration;

/// The time since 1970. The standard library asks in 32 bits on 32-bit boards, which ends in 2038.
pub fn now() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::Realtime).try_into().unwrap_or_default()
}

/// The kernel's own word, which every time daemon keeps up to date.
#[allow(unsafe_code, reason = "no safe crate wraps adjtimex")]
pub fn is_synchronised() -> bool {
    // SAFETY: a `timex` of zeros is valid, and with no mode bits set the call only fills it in.
    let state = unsafe { libc::adjtimex(&mut std::mem::zeroed()) };
    (libc::TIME_OK..libc::TIME_ERROR).contains(&state)
}
