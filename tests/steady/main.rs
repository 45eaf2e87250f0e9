//! The paths that every record takes, on one node with the simulator's card.

mod ahead;
mod allocations;
#[path = "../sim/card.rs"]
#[expect(dead_code)]
mod card;
mod client;
#[path = "../parsers/targets/memory.rs"]
#[expect(dead_code)]
mod memory;
#[path = "../parsers/targets/node.rs"]
#[expect(dead_code)]
mod node;
