//! Peer links: dialling, accepting, and moving length-prefixed frames over TLS.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::rc::Rc;
use std::time::Duration;

use futures_rustls::TlsStream;
use smol::future::FutureExt;
use smol::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use smol::{Async, Task, Timer};

use super::listening::{accept, tune};
use super::node::Node;
use super::peer_tls::{acceptor, connector, is_wrong_secret};
use super::signal::Signal;
use crate::broker::CLIENT_LOG;
use crate::cluster::{Closure, Lane, LinkId};
use crate::store::Buffer;
use crate::wire::lean::sort_few;
use crate::wire::peer::FRAME_BYTES_MAX;
use crate::wire::secret::{Fingerprint, LinkKey};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(4);
/// Connections that have proved nothing yet.
const HANDSHAKES_MAX: usize = 64;
/// Time for a link's last frames, such as the reason for closing it.
const LINGER: Duration = Duration::from_millis(500);
/// Windows bound the records; only a peer that talks but does not listen can queue this much.
const QUEUED_BYTES_MAX: usize = 2 * FRAME_BYTES_MAX;
/// The payload of one TLS record.
const RECORD_BYTES: usize = 16 << 10;
/// A large frame on a slow link shows that its sender lives, long before it is whole.
const HEARD_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Link {
    /// The control lane, then the bulk lane.
    lanes: [RefCell<VecDeque<Buffer>>; 2],
    queued_bytes: Cell<usize>,
    is_closing: Cell<bool>,
    to_send: Signal,
    closed: Signal,
}

async fn fail_after<T>(timeout: Duration) -> io::Result<T> {
    Timer::after(timeout).await;
    Err(io::ErrorKind::TimedOut.into())
}

type Stream = TlsStream<Async<TcpStream>>;

/// The dialler first names its key, since a node has two while the secret is being changed.
async fn greet(node: &Node, mut stream: Async<TcpStream>) -> io::Result<(Stream, LinkKey)> {
    let mut named = [0; size_of::<Fingerprint>()];
    stream.read_exact(&mut named).await?;
    let keys = node.broker.borrow().cluster().link_keys().clone();
    let wanted = keys.iter().find(|key| key.fingerprint().to_be_bytes() == named);
    // With another key the handshake tells the dialler what is wrong.
    let key = *wanted.or(keys.first()).ok_or(io::ErrorKind::Unsupported)?;
    Ok((acceptor(key).map_err(io::Error::other)?.accept(stream).await?.into(), key))
}

pub async fn listen(node: Rc<Node>, listener: Async<TcpListener>) {
    // Dropping one ends it.
    let mut handshakes: Vec<(IpAddr, Task<()>)> = Vec::new();
    loop {
        let (stream, remote) = accept(&listener).await;
        handshakes.retain(|(_, task)| !task.is_finished());
        if handshakes.len() >= HANDSHAKES_MAX {
            // The oldest of the address with the most, so that strangers cannot keep a peer out.
            let crowd =
                |place: &usize| handshakes.iter().filter(|it| it.0 == handshakes[*place].0).count();
            let place = (0..handshakes.len()).rev().max_by_key(crowd);
            drop(handshakes.remove(place.unwrap_or(0)));
        }
        handshakes
            .push((remote.ip(), node.executor.spawn(admit(node.clone(), stream, remote.ip()))));
        smol::future::yield_now().await;
    }
}

async fn admit(node: Rc<Node>, stream: Async<TcpStream>, remote: IpAddr) {
    match greet(&node, stream).or(fail_after(HANDSHAKE_TIMEOUT)).await {
        Ok((stream, key)) => {
            let Some(id) = node.input(|broker| broker.cluster_mut().link_accepted(node.now(), key))
            else {
                return;
            };
            let (owner, link) = (node.clone(), node.add_link(id));
            node.spawn(async move { end(&owner, id, link.run(&owner, id, stream).await) });
        }
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            log::warn!(target: CLIENT_LOG, "{remote} connected to the peer port without this cluster's secret");
        }
        Err(_) => {}
    }
}

pub async fn connect(key: LinkKey, address: &str) -> io::Result<Stream> {
    let connect = async {
        let mut addresses = match address.parse::<SocketAddr>() {
            Ok(address) => vec![address],
            Err(_) => smol::net::resolve(address).await?,
        };
        // Most gateways listen on IPv4 alone.
        sort_few(&mut addresses, SocketAddr::is_ipv6);
        let mut failure = io::ErrorKind::NotFound.into();
        for address in addresses {
            match Async::<TcpStream>::connect(address).await {
                Ok(mut stream) => {
                    tune(&stream);
                    stream.write_all(&key.fingerprint().to_be_bytes()).await?;
                    let connector = connector(key).map_err(io::Error::other)?;
                    return Ok(connector.connect(address.ip().into(), stream).await?.into());
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    };
    connect.or(fail_after(HANDSHAKE_TIMEOUT)).await
}

pub async fn dial(node: Rc<Node>, id: LinkId, link: Rc<Link>, address: String) {
    let keys = node.broker.borrow().cluster().link_keys().clone();
    let mut result = Err(io::ErrorKind::Unsupported.into());
    for key in keys {
        result = connect(key, &address).await.map(|stream| (stream, key));
        if !result.as_ref().is_err_and(is_wrong_secret) {
            break;
        }
    }
    let result = match result {
        Ok((stream, key)) => {
            node.input(|broker| broker.cluster_mut().link_opened(id, key));
            link.run(&node, id, stream).await
        }
        Err(error) => Err(error),
    };
    end(&node, id, result);
}

fn end(node: &Node, id: LinkId, result: io::Result<()>) {
    let closure = if result.as_ref().is_err_and(is_wrong_secret) {
        Closure::WrongSecret
    } else {
        Closure::Lost
    };
    node.links.borrow_mut().remove(&id);
    node.input(|broker| broker.cluster_mut().link_closed(node.now(), id, closure));
}

impl Link {
    pub fn queue(&self, lane: Lane, frame: Buffer) {
        if self.queued_bytes.get() > QUEUED_BYTES_MAX {
            return self.close();
        }
        self.queued_bytes.update(|bytes| bytes + frame.len());
        self.lanes[lane as usize].borrow_mut().push_back(frame);
        self.to_send.notify();
    }

    pub fn close(&self) {
        self.is_closing.set(true);
        self.to_send.notify();
        self.closed.notify();
    }

    async fn run(&self, node: &Node, id: LinkId, stream: Stream) -> io::Result<()> {
        let (reader, writer) = smol::io::split(stream);
        let lingered = async {
            self.closed.wait().await;
            fail_after(LINGER).await
        };
        self.write_frames(writer).or(read_frames(node, id, reader)).or(lingered).await
    }

    async fn write_frames(&self, mut writer: impl AsyncWrite + Unpin) -> io::Result<()> {
        let mut opening = Vec::new();
        loop {
            while let Some(frame) = self.lanes.iter().find_map(|lane| lane.borrow_mut().pop_front())
            {
                // The length shares a TLS record, and so a packet, with the start of the frame.
                let (head, rest) = frame.split_at(frame.len().min(RECORD_BYTES - 4));
                opening.clear();
                opening.extend_from_slice(&(frame.len() as u32).to_be_bytes());
                opening.extend_from_slice(head);
                writer.write_all(&opening).await?;
                writer.write_all(rest).await?;
                writer.flush().await?;
                self.queued_bytes.update(|bytes| bytes - frame.len());
            }
            if self.is_closing.get() {
                // Closing with unread bytes would reset the connection and void the last frames.
                writer.close().await?;
                return smol::future::pending().await;
            }
            self.to_send.wait().await;
        }
    }
}

async fn read_frames(
    node: &Node,
    id: LinkId,
    mut reader: impl AsyncRead + Unpin,
) -> io::Result<()> {
    loop {
        let mut length = [0; 4];
        reader.read_exact(&mut length).await?;
        let length = u32::from_be_bytes(length) as usize;
        if length > FRAME_BYTES_MAX {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut frame = node.pool.take_filled(length);
        for (index, piece) in frame.chunks_mut(HEARD_BYTES).enumerate() {
            if index > 0 {
                node.broker.borrow_mut().cluster_mut().links.heard(node.now(), id);
            }
            reader.read_exact(piece).await?;
        }
        node.input(|broker| broker.peer_frame(id, frame.freeze()));
        if length > RECORD_BYTES {
            smol::future::yield_now().await;
        }
    }
}
