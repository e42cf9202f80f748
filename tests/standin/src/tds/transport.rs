//! The bytes under the packets: a socket, with or without TLS.
//!
//! Invariant: in TDS 7.4 the TLS handshake travels inside PRELOGIN packets, and afterwards packets
//! travel inside TLS. In TDS 8 everything is inside TLS from the first byte.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::TcpStream;

use openssl::pkey::PKey;
use openssl::ssl::{
    AlpnError, ErrorCode, Ssl, SslContext, SslMethod, SslStream, SslVersion, select_next_proto,
};
use openssl::x509::X509;

use super::header::{DEFAULT_SIZE, END_OF_MESSAGE, HEADER, PRELOGIN};

const TLS_HANDSHAKE: u8 = 0x16;
const ALPN: &[u8] = b"\x07tds/8.0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encryption {
    None,
    /// Agreed on in PRELOGIN.
    Negotiated,
    Strict,
}

#[derive(Clone)]
pub struct Certificate {
    /// For a handshake inside PRELOGIN packets, which cannot carry TLS 1.3.
    wrapped: SslContext,
    strict: SslContext,
}

impl Certificate {
    pub fn from_pem(certificate: &str, key: &str) -> io::Result<Self> {
        Ok(Self {
            wrapped: context(certificate, key, Encryption::Negotiated)?,
            strict: context(certificate, key, Encryption::Strict)?,
        })
    }
}

fn context(certificate: &str, key: &str, kind: Encryption) -> io::Result<SslContext> {
    let mut context = SslContext::builder(SslMethod::tls_server())?;
    let certificate = X509::from_pem(certificate.as_bytes())?;
    let key = PKey::private_key_from_pem(key.as_bytes())?;
    context.set_certificate(&certificate)?;
    context.set_private_key(&key)?;
    if kind == Encryption::Strict {
        context.set_alpn_select_callback(|_, offered| {
            select_next_proto(ALPN, offered).ok_or(AlpnError::ALERT_FATAL)
        });
    } else {
        context.set_max_proto_version(Some(SslVersion::TLS1_2))?;
    }
    Ok(context.build())
}

pub struct Transport {
    socket: TcpStream,
    tls: Option<SslStream<Carrier>>,
}

impl Transport {
    pub fn new(socket: TcpStream) -> Self {
        Self { socket, tls: None }
    }

    /// Waits for the client's first byte.
    pub fn opens_with_tls(&self) -> io::Result<bool> {
        let mut first = [0];
        self.socket.peek(&mut first)?;
        Ok(first[0] == TLS_HANDSHAKE)
    }

    pub fn encrypt(&mut self, certificate: &Certificate, kind: Encryption) -> io::Result<()> {
        let wraps = kind == Encryption::Negotiated;
        let context = match wraps {
            true => &certificate.wrapped,
            false => &certificate.strict,
        };
        let carrier = Carrier {
            socket: self.socket.try_clone()?,
            wraps,
            received: VecDeque::new(),
            unsent: Vec::new(),
        };
        let mut tls = SslStream::new(Ssl::new(context)?, carrier)?;
        tls.accept().map_err(io::Error::other)?;
        tls.get_mut().flush()?;
        tls.get_mut().wraps = false;
        self.tls = Some(tls);
        Ok(())
    }

    /// The next byte, if it has arrived. It stays to be read. A closed connection is an error.
    pub fn peek(&mut self) -> io::Result<Option<u8>> {
        let mut next = [0];
        self.socket.set_nonblocking(true)?;
        let peeked = match &mut self.tls {
            Some(tls) => tls.ssl_peek(&mut next).map_err(|error| match error.code() {
                ErrorCode::WANT_READ => io::ErrorKind::WouldBlock.into(),
                _ => io::Error::other(error),
            }),
            None => self.socket.peek(&mut next),
        };
        self.socket.set_nonblocking(false)?;
        match peeked {
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(_) => Ok(Some(next[0])),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn read_exact(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        match &mut self.tls {
            Some(tls) => tls.read_exact(buffer),
            None => self.socket.read_exact(buffer),
        }
    }

    pub fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.tls {
            Some(tls) => tls.write_all(bytes),
            None => self.socket.write_all(bytes),
        }
    }
}

/// What TLS reads and writes. While it `wraps`, each flight is one PRELOGIN message.
struct Carrier {
    socket: TcpStream,
    wraps: bool,
    received: VecDeque<u8>,
    unsent: Vec<u8>,
}

impl Read for Carrier {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.wraps {
            return self.socket.read(buffer);
        }
        if self.received.is_empty() {
            let mut header = [0; HEADER];
            self.socket.read_exact(&mut header)?;
            let length = usize::from(u16::from_be_bytes([header[2], header[3]]));
            if header[0] != PRELOGIN || length <= HEADER {
                return Err(io::ErrorKind::InvalidData.into());
            }
            let mut payload = vec![0; length - HEADER];
            self.socket.read_exact(&mut payload)?;
            self.received = payload.into();
        }
        self.received.read(buffer)
    }
}

impl Write for Carrier {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.wraps {
            true => self.unsent.write(bytes),
            false => self.socket.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        let flight = std::mem::take(&mut self.unsent);
        let mut payloads = flight.chunks(DEFAULT_SIZE - HEADER).peekable();
        while let Some(payload) = payloads.next() {
            let status = payloads.peek().map_or(END_OF_MESSAGE, |_| 0);
            let [high, low] = ((payload.len() + HEADER) as u16).to_be_bytes();
            let header = [PRELOGIN, status, high, low, 0, 0, 0, 0];
            self.socket.write_all(&[&header[..], payload].concat())?;
        }
        Ok(())
    }
}
