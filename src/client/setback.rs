//! Tells trouble that may pass from trouble that will not, and words it.

use std::fmt::Display;

use super::Failure;
use crate::wire::kafka::ErrorCode;

#[derive(Debug)]
pub enum Setback {
    Passing(Failure),
    Final(Failure),
}

impl Setback {
    /// A broker's refusal of `action`, with the broker's own words if it gave any.
    pub fn refused(action: impl Display, code: ErrorCode, detail: Option<&str>) -> Self {
        let failure = Failure::failed(match denial(code).or(detail).or(advice(code)) {
            Some(detail) if detail.starts_with(&format!("cannot {action}")) => {
                format!("{} ({code})", harmless(detail))
            }
            Some(detail) => format!("cannot {action}: {} ({code})", harmless(detail)),
            None => format!("cannot {action}: the broker answers {code}; see its log"),
        });
        if code.is_retriable() { Self::Passing(failure) } else { Self::Final(failure) }
    }

    pub fn unless_ok(action: impl Display, code: ErrorCode) -> Result<(), Self> {
        code.into_result().map_err(|code| Self::refused(action, code, None))
    }

    pub fn into_failure(self) -> Failure {
        let (Self::Passing(failure) | Self::Final(failure)) = self;
        failure
    }
}

fn denial(code: ErrorCode) -> Option<&'static str> {
    Some(match code {
        ErrorCode::TOPIC_AUTHORIZATION_FAILED => {
            "this user is not allowed to; an administrator can change that with `pipit acl allow \
             --topic`, giving read, write, create, delete or alter"
        }
        ErrorCode::GROUP_AUTHORIZATION_FAILED => {
            "this user is not allowed to; an administrator can change that with `pipit acl allow \
             read --group`"
        }
        ErrorCode::CLUSTER_AUTHORIZATION_FAILED => {
            "this user is not allowed to; name an administrator with --login"
        }
        _ => return None,
    })
}

fn advice(code: ErrorCode) -> Option<&'static str> {
    Some(match code {
        ErrorCode::LEADER_NOT_AVAILABLE | ErrorCode::NOT_LEADER_OR_FOLLOWER => {
            "it has no leader; check that most of the cluster's brokers are running"
        }
        ErrorCode::NOT_ENOUGH_REPLICAS | ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND => {
            "too few of its replicas are in sync; start the brokers that are down"
        }
        ErrorCode::COORDINATOR_NOT_AVAILABLE | ErrorCode::NOT_COORDINATOR => {
            "it has no coordinator; check that most of the cluster's brokers are running"
        }
        ErrorCode::INCONSISTENT_GROUP_PROTOCOL => {
            "its other members do not offer the range assignor; choose another group"
        }
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::UNKNOWN_TOPIC_ID => {
            "the broker does not know it; check that it has not been deleted"
        }
        _ => return None,
    })
}

/// With whatever a terminal would obey or hide written as an escape.
pub fn harmless(text: &str) -> String {
    let mut shown = String::new();
    for character in text.chars() {
        match character {
            ' '..='~' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    shown
}

/// The outcome of two steps: a final setback outweighs a passing one.
pub fn worse(first: Result<(), Setback>, second: Result<(), Setback>) -> Result<(), Setback> {
    match second {
        Err(Setback::Final(_)) => second,
        _ => first.and(second),
    }
}
