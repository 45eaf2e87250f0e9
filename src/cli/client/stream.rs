//! A socket to a broker, with or without TLS, and what its TLS errors mean to a user.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use futures_rustls::rustls::pki_types::ServerName;
use futures_rustls::rustls::{
    self, AlertDescription as Alert, CertificateError, ClientConfig, ClientConnection, Error,
};

pub struct Stream {
    pub socket: TcpStream,
    tls: Option<ClientConnection>,
}

impl Stream {
    pub fn plain(socket: TcpStream) -> Self {
        Self { socket, tls: None }
    }

    pub fn secure(
        mut socket: TcpStream,
        config: &Arc<ClientConfig>,
        host: &str,
    ) -> io::Result<Self> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let mut tls = ClientConnection::new(config.clone(), name).map_err(io::Error::other)?;
        while tls.is_handshaking() {
            tls.complete_io(&mut socket)?;
        }
        Ok(Self { socket, tls: Some(tls) })
    }

    /// Whether nobody on the network can read it.
    pub fn is_private(&self) -> bool {
        let ends = self.socket.peer_addr().ok().zip(self.socket.local_addr().ok());
        self.tls.is_some()
            || ends.is_some_and(|(far, near)| far.ip().is_loopback() || far.ip() == near.ip())
    }

    /// Whether nothing has arrived, not even the end.
    pub fn is_silent(&self) -> io::Result<bool> {
        self.socket.set_nonblocking(true)?;
        let peeked = self.socket.peek(&mut [0]);
        self.socket.set_nonblocking(false)?;
        Ok(peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock))
    }

    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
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
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(tls, &mut self.socket).read(buffer),
            None => self.socket.read(buffer),
        }
    }
}

pub fn is_closure(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), UnexpectedEof | ConnectionReset | BrokenPipe)
}

/// The cause and the way out, if another try would end the same way.
pub fn tls_refusal(error: &io::Error) -> Option<String> {
    let error: &Error = error.get_ref()?.downcast_ref()?;
    let text = match error {
        Error::InvalidCertificate(flaw) => match flaw {
            CertificateError::UnknownIssuer | CertificateError::BadSignature => {
                "its certificate is not from the CA in --ca; name the ca.pem of its site"
            }
            CertificateError::NotValidForNameContext { .. } => {
                "its certificate is for other names; connect to one of those, or have the broker \
                 advertise this one and certify it"
            }
            CertificateError::ExpiredContext { .. } => {
                "its certificate has expired; renew it, or check this machine's date"
            }
            CertificateError::NotValidYetContext { .. } => {
                "its certificate is not valid yet; check the date of the machine that made it"
            }
            _ => return Some(format!("its certificate cannot be used ({flaw}); give it another")),
        },
        Error::AlertReceived(Alert::CertificateRequired) => {
            "it wants a client certificate; give --certificate and --key"
        }
        Error::AlertReceived(Alert::CertificateExpired) => {
            "it finds --certificate expired or not valid yet; get a new one, or check its date"
        }
        Error::AlertReceived(
            Alert::UnknownCA
            | Alert::BadCertificate
            | Alert::CertificateUnknown
            | Alert::UnsupportedCertificate
            | Alert::DecryptError,
        ) => "it does not accept this client; give --certificate one from the CA in its tls.ca",
        Error::AlertReceived(Alert::HandshakeFailure | Alert::ProtocolVersion)
        | Error::PeerIncompatible(_) => {
            "it refuses the TLS handshake; check that it offers TLS 1.2 or 1.3, and whether it \
             wants --certificate"
        }
        _ => return None,
    };
    Some(text.to_owned())
}
