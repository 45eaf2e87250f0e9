//! pipit, a Kafka-compatible broker for small gateways.
//!
//! The crate offers no Rust API: its modules are public only so that the binary and the tests can
//! reach them. Imports point down the list in `docs/architecture.md`.

#[doc(hidden)]
pub mod auth;
#[doc(hidden)]
pub mod broker;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod client;
#[doc(hidden)]
pub mod cluster;
#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod group;
#[doc(hidden)]
pub mod replica;
#[doc(hidden)]
pub mod runtime;
#[doc(hidden)]
pub mod status;
#[doc(hidden)]
pub mod store;
#[doc(hidden)]
pub mod txn;
#[doc(hidden)]
pub mod uplink;
#[doc(hidden)]
pub mod wire;
