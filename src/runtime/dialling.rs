//! A client's sockets to brokers, with or without TLS, and what their TLS errors mean to a user.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_rustls::rustls::pki_types::ServerName;
use futures_rustls::rustls::{
    self, AlertDescription as Alert, CertificateError, ClientConfig, ClientConnection, Error,
};

use crate::client::{Address, Network, REPLY_TIMEOUT, Stream, Terms, is_closure};

const SECONDS_IN_A_YEAR: u64 = 31_556_952;

/// The network of a command.
pub struct Dialler {
    tls: Option<Arc<ClientConfig>>,
    started: Instant,
}

impl Dialler {
    pub fn new(tls: Option<Arc<ClientConfig>>) -> Self {
        Self { tls, started: Instant::now() }
    }
}

impl Network for Dialler {
    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn nonce(&self) -> Result<[u8; 24], String> {
        super::random()
    }

    fn dial(
        &self,
        address: &Address,
        with_tls: bool,
        timeout: Duration,
    ) -> io::Result<Box<dyn Stream>> {
        dial(address, self.tls.clone().filter(|_| with_tls), timeout)
    }

    fn tls_refusal(&self, error: &io::Error, terms: &Terms) -> Option<String> {
        tls_refusal(error, terms)
    }
}

struct Socket {
    socket: TcpStream,
    tls: Option<ClientConnection>,
}

pub fn dial(
    Address { host, port }: &Address,
    config: Option<Arc<ClientConfig>>,
    timeout: Duration,
) -> io::Result<Box<dyn Stream>> {
    let unknown = || io::Error::other("the name is not known on this network");
    let mut outcome = Err(unknown());
    let mut addresses: Vec<_> =
        super::mdns::look_up(host).into_iter().map(|ip| (ip, *port).into()).collect();
    if addresses.is_empty() {
        addresses.extend((&**host, *port).to_socket_addrs().map_err(|_| unknown())?);
    }
    for address in addresses {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, timeout));
    }
    let (mut socket, mut tls) = (outcome?, None);
    socket.set_nodelay(true)?;
    socket.set_write_timeout(Some(timeout.max(REPLY_TIMEOUT)))?;
    socket.set_read_timeout(Some(timeout))?;
    if let Some(config) = config {
        let name = ServerName::try_from(host.clone()).map_err(io::Error::other)?;
        let tls = tls.insert(ClientConnection::new(config, name).map_err(io::Error::other)?);
        while tls.is_handshaking() {
            tls.complete_io(&mut socket)?;
        }
    }
    Ok(Box::new(Socket { socket, tls }))
}

impl Stream for Socket {
    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Self { socket, tls: Some(tls) } = self else { return self.socket.write_all(bytes) };
        let mut stream = rustls::Stream::new(tls, socket);
        stream.write_all(bytes).and_then(|()| stream.flush()).map_err(|error| {
            // In TLS 1.3 a broker refuses a certificate after the client has finished.
            if is_closure(&error) && tls.read_tls(socket).is_ok() {
                return tls.process_new_packets().err().map_or(error, io::Error::other);
            }
            error
        })
    }

    fn set_timeout(&mut self, timeout: Duration) -> io::Result<()> {
        self.socket.set_read_timeout(Some(timeout))
    }

    fn is_silent(&self) -> bool {
        let peeked = self.socket.set_nonblocking(true).and_then(|()| self.socket.peek(&mut [0]));
        self.socket.set_nonblocking(false).is_ok()
            && peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    fn is_private(&self) -> bool {
        let ends = self.socket.peer_addr().ok().zip(self.socket.local_addr().ok());
        self.tls.is_some()
            || ends.is_some_and(|(far, near)| far.ip().is_loopback() || far.ip() == near.ip())
    }

    fn abandon(&mut self) {
        let _ = rustix::net::sockopt::set_socket_linger(&self.socket, Some(Duration::ZERO));
    }
}

impl Read for Socket {
    /// On a slow link the request may still be leaving when the time is up.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let before = unacknowledged_bytes(&self.socket);
            let result = match &mut self.tls {
                Some(tls) => rustls::Stream::new(tls, &mut self.socket).read(buffer),
                None => self.socket.read(buffer),
            };
            let is_late = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
            if !is_late || unacknowledged_bytes(&self.socket) >= before {
                return result;
            }
        }
    }
}

#[allow(unsafe_code, reason = "rustix does not have this request")]
fn unacknowledged_bytes(socket: &TcpStream) -> libc::c_int {
    let mut bytes: libc::c_int = 0;
    // SAFETY: the descriptor is open, and the request writes one `int`.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    bytes
}

pub fn tls_refusal(error: &io::Error, terms: &Terms) -> Option<String> {
    let Terms { ca, certificate, key, .. } = terms;
    let year = 1970 + super::date::now().as_secs() / SECONDS_IN_A_YEAR;
    Some(match error.get_ref()?.downcast_ref()? {
        Error::InvalidCertificate(flaw) => match flaw {
            CertificateError::UnknownIssuer | CertificateError::BadSignature => {
                format!(
                    "its certificate is not from the CA that is trusted; name its own with {ca}"
                )
            }
            CertificateError::NotValidForNameContext { .. } => {
                "its certificate is for other names; connect to one of those, or have the broker \
                 advertise this one and certify it"
                    .to_owned()
            }
            CertificateError::ExpiredContext { .. } => format!(
                "its certificate has expired; renew it, or check this machine's date, which is in {year}"
            ),
            CertificateError::NotValidYetContext { .. } => format!(
                "its certificate is not valid yet; check this machine's date, which is in {year}, \
                 and that of the machine that made it"
            ),
            _ => format!("its certificate cannot be used ({flaw}); give it another"),
        },
        Error::AlertReceived(Alert::CertificateRequired) => {
            format!("it wants a client certificate; give {certificate} and {key}")
        }
        Error::AlertReceived(Alert::CertificateExpired) => {
            format!(
                "it finds {certificate} expired or not valid yet; get a new one, or check its date"
            )
        }
        Error::AlertReceived(
            Alert::UnknownCA
            | Alert::BadCertificate
            | Alert::CertificateUnknown
            | Alert::UnsupportedCertificate
            | Alert::DecryptError,
        ) => format!(
            "it does not accept this client; give {certificate} one from a CA that it trusts"
        ),
        Error::AlertReceived(Alert::HandshakeFailure | Alert::ProtocolVersion)
        | Error::PeerIncompatible(_) => format!(
            "it refuses the TLS handshake; check that it offers TLS 1.2 or 1.3, and whether it \
             wants {certificate}"
        ),
        _ => return None,
    })
}
