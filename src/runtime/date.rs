//! Whether the date can be believed.

/// The kernel's own word, which every time daemon keeps up to date.
#[allow(unsafe_code, reason = "no safe crate wraps adjtimex")]
pub fn is_synchronised() -> bool {
    // SAFETY: a `timex` of zeros is valid, and with no mode bits set the call only fills it in.
    let state = unsafe { libc::adjtimex(&mut std::mem::zeroed()) };
    (libc::TIME_OK..libc::TIME_ERROR).contains(&state)
}
