//! One connection to one broker, speaking the newest version of each API that both sides know.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use super::retry::Setback;
use crate::cli::Failure;
use crate::wire::kafka::{ApiKey, ApiVersionsRequest, Request, read_response, write_request};

const CLIENT_ID: &str = "pipit";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A broker answers its first request from memory.
const GREETING_TIMEOUT: Duration = Duration::from_secs(4);
/// For requests that a broker has no reason to hold, with room for a stalled card.
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(15);
/// Twice the largest batch. The buffer grows only as bytes arrive.
const MAX_RESPONSE_BYTES: u32 = 32 << 20;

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
        Ok(stream)
    }

    fn lost(&self, error: &io::Error) -> Setback {
        let cause = match error.kind() {
            ErrorKind::ConnectionRefused => "nothing listens there".into(),
            ErrorKind::WouldBlock | ErrorKind::TimedOut => "it does not answer".into(),
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
                "it closed the connection".into()
            }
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

pub struct Connection {
    address: Address,
    stream: TcpStream,
    versions: BTreeMap<ApiKey, i16>,
    correlation_id: i32,
    /// False from the start of a request until its end, so also after any error.
    is_idle: bool,
    buffer: Vec<u8>,
}

impl Connection {
    pub fn open(address: &Address) -> Result<Self, Setback> {
        let mut connection = Self {
            address: address.clone(),
            stream: address.dial().map_err(|error| address.lost(&error))?,
            // Every broker answers version 0, and later ones add nothing that is needed here.
            versions: BTreeMap::from([(ApiKey::ApiVersions, 0), (ApiKey::Manage, 0)]),
            correlation_id: 0,
            is_idle: true,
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

    /// False after an error, or once the broker has closed it, as brokers do with idle ones.
    pub fn is_usable(&self) -> bool {
        let is_silent = || {
            self.stream.set_nonblocking(true)?;
            let peeked = self.stream.peek(&mut [0]);
            self.stream.set_nonblocking(false)?;
            io::Result::Ok(peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock))
        };
        self.is_idle && is_silent().unwrap_or(false)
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
        let version = self.version(R::API)?;
        self.is_idle = false;
        self.correlation_id = self.correlation_id.wrapping_add(1);
        self.buffer.clear();
        write_request(&mut self.buffer, self.correlation_id, version, CLIENT_ID, request);
        self.stream.write_all(&self.buffer).map_err(|error| self.address.lost(&error))
    }

    pub fn expect_no_reply(&mut self) {
        self.is_idle = true;
    }

    pub fn receive<R: Request>(&mut self, timeout: Duration) -> Result<R::Response<'_>, Setback> {
        let version = self.version(R::API)?;
        self.read_frame(timeout).map_err(|error| self.address.lost(&error))?;
        match read_response(&self.buffer, version) {
            Ok((correlation_id, response)) if correlation_id == self.correlation_id => {
                self.is_idle = true;
                Ok(response)
            }
            _ => Err(self.address.lost(&not_kafka())),
        }
    }

    fn read_frame(&mut self, timeout: Duration) -> io::Result<()> {
        self.stream.set_read_timeout(Some(timeout))?;
        let mut length = [0; 4];
        self.stream.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length);
        if length > MAX_RESPONSE_BYTES {
            return Err(not_kafka());
        }
        self.buffer.clear();
        let read = (&self.stream).take(length.into()).read_to_end(&mut self.buffer)?;
        if read == length as usize { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }
}

fn not_kafka() -> io::Error {
    io::Error::other("what answers there does not speak Kafka's protocol in plain text")
}
