//! Bytes as they cross the network: Kafka's messages, record batches and peer messages.

pub mod access;
pub mod batch;
pub mod calendar;
pub mod census;
pub mod checksum;
pub mod compression;
pub mod ids;
pub mod kafka;
pub mod lean;
pub mod manage;
pub mod mdns;
pub mod pattern;
pub mod peer;
pub mod records;
pub mod secret;
pub mod site;
pub mod uplink;
pub mod x509;
