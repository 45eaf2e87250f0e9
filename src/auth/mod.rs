//! Who a client is, what it may do, and how fast.

pub mod scram;
