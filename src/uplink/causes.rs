//! What the far side's errors mean, and what an operator can do about each.

use std::fmt::Display;

use crate::client::{Failure, Setback, harmless};
use crate::wire::kafka::ErrorCode;

/// With the far side's own words, if it gave any.
pub fn describe(action: impl Display, code: ErrorCode, detail: Option<&str>) -> String {
    let detail = detail.map(|detail| format!(" ({})", harmless(&format!("{detail:.300}"))));
    let detail = detail.unwrap_or_default();
    format!("cannot {action}: the far side answers {code}{detail}; {}", advice(code))
}

pub fn setback(action: impl Display, code: ErrorCode, detail: Option<&str>) -> Setback {
    let failure = Failure::failed(describe(action, code, detail));
    let passes = code.is_retriable() || ends_session(code);
    if passes { Setback::Passing(failure) } else { Setback::Final(failure) }
}

/// Whether it is about the producer or its transaction, and not about a topic.
pub fn ends_session(code: ErrorCode) -> bool {
    matches!(
        code,
        ErrorCode::INVALID_PRODUCER_EPOCH
            | ErrorCode::PRODUCER_FENCED
            | ErrorCode::INVALID_TXN_STATE
            | ErrorCode::TRANSACTION_ABORTABLE
            | ErrorCode::INVALID_PRODUCER_ID_MAPPING
            | ErrorCode::UNKNOWN_PRODUCER_ID
            | ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER
            | ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED
    )
}

/// Whether other records of the same topic may well be taken.
pub fn is_about_records(code: ErrorCode) -> bool {
    matches!(
        code,
        ErrorCode::MESSAGE_TOO_LARGE
            | ErrorCode::RECORD_LIST_TOO_LARGE
            | ErrorCode::INVALID_TIMESTAMP
            | ErrorCode::INVALID_RECORD
    )
}

fn advice(code: ErrorCode) -> &'static str {
    match code {
        ErrorCode::TOPIC_AUTHORIZATION_FAILED => {
            "give this site's user Write on that topic there, and Create if it is missing"
        }
        ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED => {
            "give this site's user Write on that transactional id there"
        }
        ErrorCode::MESSAGE_TOO_LARGE | ErrorCode::RECORD_LIST_TOO_LARGE => {
            "raise the far topic's max.message.bytes"
        }
        ErrorCode::INVALID_TIMESTAMP => {
            "check the producer's clock, or raise the far topic's message.timestamp.before.max.ms \
             and message.timestamp.after.max.ms"
        }
        ErrorCode::INVALID_RECORD => "check the far topic's rules; a compacted one needs keys",
        ErrorCode::INVALID_TOPIC_EXCEPTION => "choose another uplink.prefix, or another name here",
        ErrorCode::INVALID_TRANSACTION_TIMEOUT => "lower uplink.transaction_timeout",
        ErrorCode::UNSUPPORTED_COMPRESSION_TYPE => "choose another uplink.compression",
        ErrorCode::COORDINATOR_NOT_AVAILABLE => {
            "if that lasts, check that it has as many brokers as its \
             transaction.state.log.replication.factor"
        }
        ErrorCode::INVALID_PRODUCER_EPOCH | ErrorCode::PRODUCER_FENCED => {
            "the transaction has timed out, or another node has taken over"
        }
        _ if code.is_retriable() || ends_session(code) => "it will be tried again",
        _ => "see its log",
    }
}
