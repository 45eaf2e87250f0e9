//! Whether the site is well, and what to do if not.
//!
//! The node that is asked gathers every node's facts into a [`Census`]. That becomes one [`Site`],
//! off the network thread, and `pipit status`, the page and the metrics are all made from it.

mod history;
pub mod http;
mod metrics;
mod problems;
mod site;
pub mod table;
mod text;
pub mod words;

pub use history::History;
pub use problems::Verdict;
use site::Site;

use crate::cluster::Image;
use crate::group::Clock;
use crate::uplink;
use crate::wire::census::Facts;
use crate::wire::ids::NodeId;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Json,
    /// Its first word is the verdict.
    Text,
    Metrics,
    /// The uplink's report alone, as JSON.
    Uplink,
}

pub struct Census {
    pub me: NodeId,
    pub image: Image,
    pub controller: Option<NodeId>,
    /// Of the nodes that have answered, this one included.
    pub facts: Vec<(NodeId, Facts)>,
    /// This node's, for when the forwarder is not among them.
    pub uplink: uplink::Settings,
    pub clock: Clock,
}

impl Census {
    fn facts_of(&self, node: NodeId) -> Option<&Facts> {
        self.facts.iter().find(|(id, _)| *id == node).map(|(_, facts)| facts)
    }

    pub fn render(&self, formats: &[Format]) -> Vec<(Format, Vec<u8>)> {
        let site = Site::of(self);
        let render = |format| match format {
            Format::Json => serde_json::to_vec(&site).unwrap_or_default(),
            Format::Uplink => serde_json::to_vec(&site.uplink).unwrap_or_default(),
            Format::Text => text::lines(&site).join("\n").into(),
            Format::Metrics => metrics::render(&site, self.facts_of(self.me)).into(),
        };
        formats.iter().map(|&format| (format, render(format))).collect()
    }
}
