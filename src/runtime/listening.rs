//! Listening sockets, and the addresses at which others can reach them.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::time::Duration;

use if_addrs::IfAddr;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use smol::{Async, Timer};

use crate::broker::CLIENT_LOG;
use crate::wire::lean::sort_few;
use crate::wire::peer::{Interface, Listener};

const BACKLOG: i32 = 1024;
/// After a failed accept, most likely for want of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// A client that lost power closes nothing, so silence is probed after this long.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);
/// What the kernel keeps for a client that does not read. It would otherwise be megabytes.
const UNSENT_BYTES: libc::c_int = 64 << 10;

/// `setting` is the one to change if this fails.
pub fn bind(address: SocketAddr, setting: &str) -> Result<Async<TcpListener>, String> {
    let listen = || -> io::Result<_> {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket =
            rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        sockopt::set_socket_reuseaddr(&socket, true)?;
        if let Err(error) = rustix::net::bind(&socket, &address) {
            if error != rustix::io::Errno::ADDRNOTAVAIL {
                return Err(error.into());
            }
            // DHCP may be late, and nobody is there to start the node again.
            log::warn!(
                "no interface has the address {} yet; listening there as soon as one has ({setting})",
                address.ip()
            );
            sockopt::set_ip_freebind(&socket, true)?;
            rustix::net::bind(&socket, &address)?;
        }
        rustix::net::listen(&socket, BACKLOG)?;
        Async::new(TcpListener::from(socket))
    };
    listen().map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => format!("cannot listen on {address}: the port is in use; stop the program that has it, or set {setting} to another"),
        _ => format!("cannot listen on {address}: {error}; set {setting} to another address"),
    })
}

pub async fn accept(listener: &Async<TcpListener>) -> (Async<TcpStream>, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok((stream, remote)) => {
                tune(&stream);
                return (stream, remote);
            }
            Err(error) => {
                log::warn!(target: CLIENT_LOG, "cannot accept a connection: {error}");
                Timer::after(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// A connection works without these, so a failure is ignored.
pub fn tune(stream: &Async<TcpStream>) {
    let _ = sockopt::set_tcp_nodelay(stream, true);
    let _ = sockopt::set_socket_keepalive(stream, true);
    let _ = sockopt::set_tcp_keepidle(stream, KEEPALIVE_AFTER);
}

#[allow(unsafe_code, reason = "rustix does not have this option")]
pub fn limit_unsent(stream: &Async<TcpStream>) {
    let (value, size) =
        (std::ptr::from_ref(&UNSENT_BYTES).cast(), size_of::<libc::c_int>() as libc::socklen_t);
    // SAFETY: the descriptor is open, and the value is an `int` that outlives the call.
    unsafe {
        libc::setsockopt(
            stream.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_NOTSENT_LOWAT,
            value,
            size,
        )
    };
}

/// Where a socket bound to `address` can be reached just now.
pub fn reachable_at(address: SocketAddr) -> Listener {
    let all = if_addrs::get_if_addrs().unwrap_or_default().into_iter().map(|interface| {
        match interface.addr {
            IfAddr::V4(v4) => Interface { address: v4.ip.into(), prefix_bits: v4.prefixlen },
            IfAddr::V6(v6) => Interface { address: v6.ip.into(), prefix_bits: v6.prefixlen },
        }
    });
    let serves = |ip: IpAddr| match (address.ip(), ip) {
        (bound, _) if !bound.is_unspecified() => bound == ip,
        // A link-local IPv6 address means nothing without its interface.
        (bound, IpAddr::V6(ip)) => {
            bound.is_ipv6() && !ip.is_loopback() && !ip.is_unicast_link_local()
        }
        (_, IpAddr::V4(ip)) => !ip.is_loopback(),
    };
    let mut found: Vec<Interface> = all.filter(|interface| serves(interface.address)).collect();
    sort_few(&mut found, |interface| interface.address.is_ipv6());
    if found.is_empty() {
        let ip = Some(address.ip())
            .filter(|ip| !ip.is_unspecified())
            .unwrap_or(Ipv4Addr::LOCALHOST.into());
        found.push(Interface { address: ip, prefix_bits: if ip.is_ipv4() { 32 } else { 128 } });
    }
    let mut listener = Listener { port: address.port(), ..Listener::default() };
    listener.interfaces.extend(found.into_iter().take(listener.interfaces.capacity()));
    listener
}
