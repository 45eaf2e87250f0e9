//! Store and forward: sends chosen topics to a far Kafka, and waits out any outage.
//!
//! One node of a site is its forwarder. There the [`Forwarder`] runs on a thread of its own, as
//! blocking code over a [`Host`], and shares a [`Ledger`] with the core. The core tells it what the
//! partitions' leaders hold, reads for it, and copies its progress into the cluster's metadata.
//!
//! Nothing is ever sent twice within a transaction. After any failure the forwarder fences its own
//! past, reads from the far side how far it had come, and goes on from there. `docs/uplink.md` has
//! the user's view.

mod causes;
mod desk;
mod far;
mod forwarder;
mod ledger;
mod load;
mod outgoing;
mod pace;
mod pipe;
pub mod positions;
mod rejections;
mod report;
mod settings;
mod shipment;
pub mod source;

use std::time::Duration;

pub use forwarder::{Forwarder, TERMS};
pub use ledger::{Ledger, SharedLedger};
pub use report::{Gap, Report, TopicReport};
pub use settings::{Delivery, Settings};

use crate::client::Network;

/// All that the forwarder needs of the world.
pub trait Host: Network {
    /// Returns at `until`, or sooner once the core has news. False when the node is ending.
    fn wait(&self, until: Duration) -> bool;
    /// Has the core look at the ledger.
    fn nudge(&self);

    /// Like `wait`, whatever the news.
    fn sleep(&self, until: Duration) -> bool {
        while self.now() < until {
            if !self.wait(until) {
                return false;
            }
        }
        true
    }
}
