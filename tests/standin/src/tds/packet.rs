//! Packet framing.
//!
//! Invariant: every packet of a reply but the last has exactly the negotiated size, so tokens
//! straddle packets as they do on a real server, and only the last ends the message.

use std::io;
use std::net::TcpStream;

use socket2::SockRef;

use super::header::{
    ATTENTION, DEFAULT_SIZE, END_OF_MESSAGE, HEADER, IGNORE, LOGIN7, REPLY, RESET_CONNECTION,
};
use super::transport::Transport;
use crate::activity::{Kind, Watcher};

/// Packets are written in bursts of about this many bytes, to save system calls.
const BURST: usize = 64 * 1024;

/// Left to itself, the kernel would take megabytes, and hide that a client has stopped reading.
const SEND_BUFFER: usize = 2 * BURST;

pub struct Message {
    pub kind: u8,
    pub body: Vec<u8>,
    /// A pool asks for a fresh session before this request runs.
    pub resets_session: bool,
    /// The client gave up on the request while sending it.
    pub abandoned: bool,
}

pub struct Wire {
    pub transport: Transport,
    pub watcher: Watcher,
    spid: u16,
    pub packet_size: usize,
    packet_id: u8,
    /// The reply's tokens that have not been sent yet.
    pub pending: Vec<u8>,
}

/// What a client did while its request was running.
#[derive(PartialEq)]
pub enum Interruption {
    Attention,
    Closed,
}

impl Wire {
    pub fn new(socket: TcpStream, spid: u16) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        SockRef::from(&socket).set_send_buffer_size(SEND_BUFFER)?;
        Ok(Self {
            transport: Transport::new(socket),
            watcher: Watcher::default(),
            spid,
            packet_size: DEFAULT_SIZE,
            packet_id: 1,
            pending: Vec::new(),
        })
    }

    pub fn receive(&mut self) -> io::Result<Message> {
        let (mut body, mut flags) = (Vec::new(), 0);
        loop {
            let mut header = [0; HEADER];
            self.transport.read_exact(&mut header)?;
            let length = usize::from(u16::from_be_bytes([header[2], header[3]]));
            if length < HEADER || (length > self.packet_size && header[0] != LOGIN7) {
                return Err(io::ErrorKind::InvalidData.into());
            }
            let start = body.len();
            body.resize(start + length - HEADER, 0);
            self.transport.read_exact(&mut body[start..])?;
            flags |= header[1];
            if flags & END_OF_MESSAGE != 0 {
                return Ok(Message {
                    kind: header[0],
                    body,
                    resets_session: flags & RESET_CONNECTION != 0,
                    abandoned: flags & IGNORE != 0,
                });
            }
        }
    }

    /// Looks at the socket without waiting, and leaves an attention there to be received.
    pub fn interruption(&mut self) -> Option<Interruption> {
        match self.transport.peek() {
            Ok(kind) => (kind == Some(ATTENTION)).then_some(Interruption::Attention),
            Err(_) => Some(Interruption::Closed),
        }
    }

    pub fn has_burst(&self) -> bool {
        self.pending.len() >= BURST
    }

    /// Sends the packets that are full.
    pub fn send_full_packets(&mut self) -> io::Result<()> {
        let room = self.packet_size - HEADER;
        self.send(self.pending.len().saturating_sub(1) / room * room, false)
    }

    /// Sends everything without ending the message. Only faults use it: they break the invariant
    /// so that the client has exactly the rows that the test asked for.
    pub fn send_short_packet(&mut self) -> io::Result<()> {
        self.send(self.pending.len(), false)
    }

    pub fn end_reply(&mut self) -> io::Result<()> {
        self.send(self.pending.len(), true)?;
        self.packet_id = 1;
        Ok(())
    }

    fn send(&mut self, length: usize, ends_message: bool) -> io::Result<()> {
        let mut framed = Vec::with_capacity(length + length / 64 + HEADER);
        let mut payloads = self.pending[..length]
            .chunks(self.packet_size - HEADER)
            .peekable();
        while let Some(payload) = payloads.next() {
            framed.extend([REPLY, u8::from(ends_message && payloads.peek().is_none())]);
            framed.extend(((payload.len() + HEADER) as u16).to_be_bytes());
            framed.extend(self.spid.to_be_bytes());
            framed.extend([self.packet_id, 0]);
            framed.extend_from_slice(payload);
            self.packet_id = self.packet_id.wrapping_add(1);
        }
        self.pending.drain(..length);
        let _sending = self.watcher.open(Kind::Send);
        self.transport.write_all(&framed)
    }
}
