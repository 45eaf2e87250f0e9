//! Kafka's request and response messages, in both directions.
//!
//! Each message is declared once with `messages!`. Decoding borrows from the frame and takes memory
//! only for elements that are really there. Fields that a version lacks keep their defaults when
//! read and are left out when written.

mod api;
mod cluster;
mod codec;
mod configs;
mod consumers;
mod declare;
mod error_code;
mod frame;
mod groups;
mod log;
mod moves;
mod offsets;
mod sample;
mod security;
mod topics;
mod transactions;

pub use api::*;
pub use cluster::*;
pub use codec::*;
pub use configs::*;
pub use consumers::*;
pub(crate) use declare::{messages, nullable};
pub use error_code::*;
pub use frame::*;
pub use groups::*;
pub use log::*;
pub use moves::*;
pub use offsets::*;
pub use sample::Sample;
pub use security::*;
pub use topics::*;
pub use transactions::*;
