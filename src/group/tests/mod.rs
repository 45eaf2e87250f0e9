//! Scenarios played against `Groups` through its public face, with requests and replies as frames.

mod commits;
mod consumers;
mod expiry;
mod failover;
mod operators;
mod random;
mod rebalances;
mod site;
mod static_members;
