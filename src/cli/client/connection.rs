//! One connection to one broker, speaking the newest version of each API that both sides know.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, ErrorKind, Read};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_rustls::rustls::ClientConfig;

use super::login::Login;
use super::retry::Setback;
use super::stream::{Stream, is_closure, tls_refusal};
use crate::cli::Failure;
use crate::wire::kafka::{
    ApiKey, ApiVersionsRequest, MetadataRequest, Request, read_response, write_request,
};
use crate::wire::lean::Gather;

const CLIENT_ID: &str = "pipit";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A broker answers its first request from memory.
const GREETING_TIMEOUT: Duration = Duration::from_secs(4);
/// For requests that a broker has no reason to hold, with room for a stalled card.
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(15);
/// Twice the largest batch. The buffer grows only as bytes arrive.
const MAX_RESPONSE_BYTES: u32 = 32 << 20;
/// How a TLS alert starts, which is what a TLS port makes of a Kafka request.
const TLS_ALERT: [u8; 2] = [0x15, 3];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// An address from a broker's answer. Port 0, which reaches nobody, stands in for a bad one.
    pub(super) fn advertised(host: &str, port: i32) -> Self {
        Self { host: host.into(), port: port.try_into().unwrap_or(0) }
    }

    fn dial(&self) -> io::Result<TcpStream> {
        let unknown = || io::Error::other("the name is not known on this network");
        let mut outcome = Err(unknown());
        for address in (&*self.host, self.port).to_socket_addrs().map_err(|_| unknown())? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
        }
        let stream = outcome?;
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(REPLY_TIMEOUT))?;
        stream.set_read_timeout(Some(GREETING_TIMEOUT))?;
        Ok(stream)
    }

    fn refusal(&self, cause: &str) -> Setback {
        Setback::Final(Failure::failed(format!("cannot use the broker at {self}: {cause}")))
    }

    fn lost(&self, error: &io::Error) -> Setback {
        if let Some(cause) = tls_refusal(error) {
            return self.refusal(&cause);
        }
        let cause = match error.kind() {
            ErrorKind::ConnectionRefused => "nothing listens there".into(),
            ErrorKind::WouldBlock | ErrorKind::TimedOut => "it does not answer".into(),
            _ if is_closure(error) => "it closed the connection".into(),
            _ => error.to_string(),
        };
        Setback::Passing(Failure::unreachable(format!("cannot reach a broker at {self}: {cause}")))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(formatter, "[{}]:{}", self.host, self.port),
            false => write!(formatter, "{}:{}", self.host, self.port),
        }
    }
}

/// How to be let in.
#[derive(Default)]
pub struct Access {
    pub tls: Option<Arc<ClientConfig>>,
    pub login: Option<Login>,
}

pub struct Connection {
    pub(super) address: Address,
    access: Arc<Access>,
    stream: Stream,
    versions: BTreeMap<ApiKey, i16>,
    correlation_id: i32,
    /// False from the start of a request until its end, so also after any error.
    is_idle: bool,
    /// Until then, a broker that hangs up may be asking for a login.
    is_admitted: bool,
    log_in_at: Option<Instant>,
    buffer: Vec<u8>,
}

impl Connection {
    pub fn open(address: &Address, access: &Arc<Access>) -> Result<Self, Setback> {
        let mut connection = Self::greet(address, access)?;
        connection.log_in()?;
        connection.is_admitted = access.login.is_some();
        Ok(connection)
    }

    fn greet(address: &Address, access: &Arc<Access>) -> Result<Self, Setback> {
        let socket = address.dial().map_err(|error| address.lost(&error))?;
        let stream = match &access.tls {
            None => Stream::plain(socket),
            Some(config) => Stream::secure(socket, config, &address.host).map_err(|error| {
                let is_garbled = is_closure(&error) || error.kind() == ErrorKind::InvalidData;
                let is_plain = || Self::greet(address, &Arc::default()).is_ok();
                match address.lost(&error) {
                    Setback::Passing(_) if is_garbled && is_plain() => address.refusal(
                        "it does not use TLS on that port; name another port, or leave out --ca",
                    ),
                    setback => setback,
                }
            })?,
        };
        let mut connection = Self {
            address: address.clone(),
            access: access.clone(),
            stream,
            // Every broker answers version 0, and later ones add nothing that is needed here.
            versions: [(ApiKey::ApiVersions, 0), (ApiKey::Manage, 0)].into_iter().gather(),
            correlation_id: 0,
            is_idle: true,
            is_admitted: true,
            log_in_at: None,
            buffer: Vec::new(),
        };
        let offer = connection.call(&ApiVersionsRequest::default(), GREETING_TIMEOUT)?;
        Setback::unless_ok(format_args!("greet the broker at {address}"), offer.error_code)?;
        for offered in offer.api_keys.clone() {
            let Some(api) = ApiKey::from_code(offered.api_key) else { continue };
            let newest = offered.max_version.min(*api.versions().end());
            if newest >= offered.min_version && api.versions().contains(&newest) {
                connection.versions.entry(api).or_insert(newest);
            }
        }
        Ok(connection)
    }

    /// Starts again, not logged in.
    pub(super) fn redial(&mut self) -> Result<(), Setback> {
        Self::greet(&self.address, &self.access).map(|fresh| *self = fresh)
    }

    fn log_in(&mut self) -> Result<(), Setback> {
        self.log_in_at = None;
        if let Some(login) = &self.access.clone().login {
            self.log_in_at = login.log_in(self).inspect_err(|_| self.is_idle = false)?;
        }
        Ok(())
    }

    /// Kafka's protocol has no answer that asks for a login. A broker that wants one returns
    /// greetings, and hangs up on the simplest of other requests.
    fn wants_login(&self) -> bool {
        let Ok(mut probe) = Self::greet(&self.address, &self.access) else { return false };
        let request = MetadataRequest { topics: Some(Vec::new()), ..Default::default() };
        probe.send(&request).is_ok()
            && probe.read_frame(GREETING_TIMEOUT).is_err_and(|error| is_closure(&error))
            && probe.redial().is_ok()
    }

    /// False after an error, or once the broker has closed it, as brokers do with idle ones.
    pub fn is_usable(&self) -> bool {
        self.is_idle && self.stream.is_silent().unwrap_or(false)
    }

    pub(super) fn check_private(&self) -> Result<(), Setback> {
        match self.stream.is_private() {
            true => Ok(()),
            false => Err(self.address.refusal(
                "the secret would cross the network in the clear; run this on that gateway, or over TLS",
            )),
        }
    }

    fn version(&self, api: ApiKey) -> Result<i16, Setback> {
        self.versions.get(&api).copied().ok_or_else(|| {
            Setback::Final(Failure::failed(format!(
                "the server at {} offers no version of {api:?} that pipit speaks; name a broker's \
                 client port with --bootstrap",
                self.address
            )))
        })
    }

    pub fn call<R: Request>(
        &mut self,
        request: &R,
        timeout: Duration,
    ) -> Result<R::Response<'_>, Setback> {
        self.send(request)?;
        self.receive::<R>(timeout)
    }

    /// To be followed by `receive` or `expect_no_reply`.
    pub fn send<R: Request>(&mut self, request: &R) -> Result<(), Setback> {
        // Kafka refuses to renew a session within a second, and then a new connection must do.
        if self.log_in_at.is_some_and(|due| due <= Instant::now()) && self.log_in().is_err() {
            *self = Self::open(&self.address, &self.access)?;
        }
        let version = self.version(R::API)?;
        self.is_idle = false;
        self.correlation_id = self.correlation_id.wrapping_add(1);
        self.buffer.clear();
        write_request(&mut self.buffer, self.correlation_id, version, CLIENT_ID, request);
        self.stream.send(&self.buffer).map_err(|error| self.address.lost(&error))
    }

    pub fn expect_no_reply(&mut self) {
        self.is_idle = true;
    }

    pub fn receive<R: Request>(&mut self, timeout: Duration) -> Result<R::Response<'_>, Setback> {
        let version = self.version(R::API)?;
        self.read_frame(timeout).map_err(|error| self.unanswered(&error))?;
        self.is_admitted = true;
        match read_response(&self.buffer, version) {
            Ok((correlation_id, response)) if correlation_id == self.correlation_id => {
                self.is_idle = true;
                Ok(response)
            }
            _ => Err(self.address.lost(&not_kafka())),
        }
    }

    fn unanswered(&self, error: &io::Error) -> Setback {
        if error.kind() == ErrorKind::InvalidData && self.buffer.starts_with(&TLS_ALERT) {
            self.address.refusal("it uses TLS on that port; name its CA's certificate with --ca")
        } else if !self.is_admitted && is_closure(error) && self.wants_login() {
            self.address.refusal("it needs a login; give --login NAME, or set PIPIT_USER")
        } else {
            self.address.lost(error)
        }
    }

    fn read_frame(&mut self, timeout: Duration) -> io::Result<()> {
        self.stream.socket.set_read_timeout(Some(timeout))?;
        let mut length = [0; 4];
        self.stream.read_exact(&mut length)?;
        self.buffer.clear();
        self.buffer.extend(length);
        let length = u32::from_be_bytes(length);
        if length > MAX_RESPONSE_BYTES {
            return Err(not_kafka());
        }
        self.buffer.clear();
        let read = (&mut self.stream).take(length.into()).read_to_end(&mut self.buffer)?;
        if read == length as usize { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }
}

fn not_kafka() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "what answers there does not speak Kafka's protocol")
}
