//! How a client or a command fails: one message for the user, and an exit code for scripts.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Failed = 1,
    /// A wrong flag or setting. `clap` exits with the same code.
    Usage = 2,
    Unreachable = 3,
    /// This and the next are verdicts of `pipit status`.
    Degraded = 4,
    Failing = 5,
}

/// The message names the thing, the cause and the way out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
}

impl Failure {
    pub fn failed(message: impl Into<String>) -> Self {
        Self { exit: Exit::Failed, message: message.into() }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self { exit: Exit::Usage, message: message.into() }
    }

    pub fn unreachable(message: impl Into<String>) -> Self {
        Self { exit: Exit::Unreachable, message: message.into() }
    }

    /// Adds a clause to the message.
    pub fn and(self, clause: impl fmt::Display) -> Self {
        Self { message: format!("{}; {clause}", self.message), ..self }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}
