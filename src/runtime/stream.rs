//! A client's socket, with or without TLS. Nothing here blocks.
//!
//! rustls is driven by hand, so that its buffers grow only when the budget has room for them.

use std::cell::RefCell;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::TcpStream;

use futures_rustls::rustls::{InvalidMessage, ServerConnection};

/// What TLS may hold of a client's bytes without room of its own.
const SMALL_BYTES: usize = 2 << 10;
/// That room: the largest record, before and after it is deciphered.
pub const TLS_ROOM_BYTES: usize = 40 << 10;
/// Of a handshake with a long chain, or else of records that bring nothing.
const FRUITLESS_BYTES_MAX: usize = 32 << 10;
const ENCIPHERED_BYTES_MAX: usize = 32 << 10;

pub struct Stream {
    socket: TcpStream,
    tls: Option<Box<RefCell<Tls>>>,
}

struct Tls {
    connection: ServerConnection,
    /// Received since the last that could be deciphered.
    fruitless_bytes: usize,
    deciphered_bytes: usize,
}

fn invalid(message: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, message)
}

impl Tls {
    fn needs_room(&self) -> bool {
        self.fruitless_bytes.max(self.deciphered_bytes) >= SMALL_BYTES
    }

    fn receive(&mut self, socket: &TcpStream, has_room: bool) -> io::Result<()> {
        let most = if has_room { FRUITLESS_BYTES_MAX } else { SMALL_BYTES };
        let allowed = match most.saturating_sub(self.fruitless_bytes) {
            0 if has_room => {
                return Err(invalid("it sends too much TLS that holds no request".into()));
            }
            0 => return Err(ErrorKind::Interrupted.into()),
            allowed => allowed,
        };
        let was_handshaking = self.connection.is_handshaking();
        let count = self.connection.read_tls(&mut socket.take(allowed as u64))?;
        let state = self.connection.process_new_packets().map_err(|error| {
            if error == InvalidMessage::InvalidContentType.into() {
                return invalid("it does not speak TLS, and this listener does".into());
            }
            invalid(format!(
                "TLS failed ({error}); check the client's security protocol and certificates"
            ))
        })?;
        self.deciphered_bytes = state.plaintext_bytes_to_read();
        let is_fruitful =
            self.deciphered_bytes > 0 || was_handshaking != self.connection.is_handshaking();
        self.fruitless_bytes = if is_fruitful { 0 } else { self.fruitless_bytes + count };
        Ok(())
    }

    fn read(&mut self, socket: &TcpStream, buffer: &mut [u8], has_room: bool) -> io::Result<usize> {
        if self.deciphered_bytes == 0 {
            self.receive(socket, has_room)?;
        }
        match self.connection.reader().read(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                Err(ErrorKind::Interrupted.into())
            }
            result => result.inspect(|count| self.deciphered_bytes -= count),
        }
    }
}

impl Stream {
    pub fn new(socket: TcpStream, tls: Option<ServerConnection>) -> Self {
        let tls = tls.map(|mut connection| {
            connection.set_buffer_limit(Some(ENCIPHERED_BYTES_MAX));
            Box::new(RefCell::new(Tls { connection, fruitless_bytes: 0, deciphered_bytes: 0 }))
        });
        Self { socket, tls }
    }

    fn tls_says(&self, question: impl FnOnce(&Tls) -> bool) -> bool {
        self.tls.as_ref().is_some_and(|tls| question(&tls.borrow()))
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub fn is_handshaking(&self) -> bool {
        self.tls_says(|tls| tls.connection.is_handshaking())
    }

    pub fn needs_room(&self) -> bool {
        self.tls_says(Tls::needs_room)
    }

    pub fn has_unsent(&self) -> bool {
        self.tls_says(|tls| tls.connection.wants_write())
    }

    /// The subject of the client's certificate.
    pub fn principal(&self) -> Option<String> {
        super::tls::principal(&self.tls.as_ref()?.borrow().connection)
    }

    /// `Interrupted` says to call again, after a look at `needs_room`.
    pub fn read(&self, buffer: &mut [u8], has_room: bool) -> io::Result<usize> {
        match &self.tls {
            Some(tls) => tls.borrow_mut().read(&self.socket, buffer, has_room),
            None => (&self.socket).read(buffer),
        }
    }

    /// What it takes has left only once `flush` succeeds.
    pub fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match &self.tls {
            Some(tls) => tls.borrow_mut().connection.writer().write_vectored(slices),
            None => (&self.socket).write_vectored(slices),
        }
    }

    pub fn flush(&self) -> io::Result<()> {
        while let Some(tls) = self.tls.as_ref().filter(|_| self.has_unsent()) {
            tls.borrow_mut().connection.write_tls(&mut &self.socket)?;
        }
        Ok(())
    }

    /// With `is_abrupt` the kernel drops what the client has not read, rather than keep it for minutes.
    pub fn close(&self, is_abrupt: bool) {
        self.tls.iter().for_each(|tls| tls.borrow_mut().connection.send_close_notify());
        if is_abrupt || self.flush().is_err() {
            let _ = rustix::net::sockopt::set_socket_linger(
                &self.socket,
                Some(std::time::Duration::ZERO),
            );
        }
    }
}
