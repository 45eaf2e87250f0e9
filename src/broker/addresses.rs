//! The address at which each broker is advertised: that of its listener with the same name as the
//! one that the client came to, on the network that it came from.

use super::Broker;
use super::connections::Connection;
use crate::wire::ids::NodeId;
use crate::wire::kafka::{NodeEndpoint, ReplyTo};

/// Node ids with their hosts and ports.
pub struct Addresses(pub Vec<(i32, String, i32)>);

impl Addresses {
    pub fn endpoints(&self) -> Vec<NodeEndpoint<'_>> {
        self.0
            .iter()
            .map(|(node_id, host, port)| NodeEndpoint {
                node_id: *node_id,
                host,
                port: *port,
                rack: None,
            })
            .collect()
    }
}

impl Broker {
    pub(super) fn address_of(&self, to: ReplyTo, node: NodeId) -> Option<(String, i32)> {
        let (me, image) = self.cluster.view()?;
        let Connection { local, session, .. } = self.connections.get(to.connection)?;
        let listener = &self.cluster.endpoints().clients.get(session.door)?.name;
        let endpoints = if node == me {
            self.cluster.endpoints()
        } else {
            &image.members.get(&node)?.endpoints
        };
        let endpoint = endpoints.clients.iter().find(|it| it.name == *listener)?;
        let (host, port) = match &endpoint.advertised {
            Some(advertised) => advertised.clone(),
            None if node == me => (local.ip().to_string(), local.port()),
            None => {
                (endpoint.listener.address_near(local.ip())?.to_string(), endpoint.listener.port)
            }
        };
        Some((host, port.into()))
    }

    /// Each of these nodes once. Negative ids stand for none.
    pub(super) fn addresses_of(&self, to: ReplyTo, nodes: impl Iterator<Item = i32>) -> Addresses {
        let mut nodes: Vec<i32> = nodes.filter(|&node| node >= 0).collect();
        nodes.sort_unstable();
        nodes.dedup();
        let address =
            |node| self.address_of(to, NodeId(node)).map(|(host, port)| (node, host, port));
        Addresses(nodes.into_iter().filter_map(address).collect())
    }
}
