//! What a network does to the bytes of a connection: it delays them, and may limit their speed.

use std::io;
use std::num::NonZeroU64;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep, sleep_until};

/// The most bytes that are on their way in one direction. Like TCP's window, it makes the sender
/// wait for a receiver that does not read. At a round trip of 20 ms it allows 800 MB a second.
const WINDOW: usize = 8 << 20;

const LARGEST_READ: usize = 256 << 10;

/// Timers fire up to this much late, and a paced sender makes that time up.
const TIMER_SLACK: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Default)]
pub(crate) struct Link {
    pub round_trip: Duration,
    /// In bytes a second, from the server to the client.
    pub reply_speed: Option<NonZeroU64>,
}

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    ToServer,
    FromServer,
}

/// Sees each piece of a connection just before it is delivered, and can keep it back.
pub(crate) trait Tap: Sync {
    /// A `length` of 0 is the end of that direction.
    fn deliver(&self, direction: Direction, length: usize) -> impl Future<Output = ()> + Send;
}

impl Tap for () {
    async fn deliver(&self, _: Direction, _: usize) {}
}

impl Link {
    /// Carries bytes both ways, until each side has closed or one has failed.
    pub async fn carry(
        self,
        mut client: TcpStream,
        mut server: TcpStream,
        tap: &impl Tap,
    ) -> io::Result<()> {
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        // TCP's handshake takes a round trip before the first byte can leave.
        if !self.round_trip.is_zero() {
            sleep(self.round_trip).await;
        }
        let ((requests, to_client), (replies, to_server)) = (client.split(), server.split());
        tokio::try_join!(
            self.pass(Direction::ToServer, requests, to_server, tap),
            self.pass(Direction::FromServer, replies, to_client, tap)
        )?;
        Ok(())
    }

    async fn pass(
        self,
        direction: Direction,
        from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        tap: &impl Tap,
    ) -> io::Result<()> {
        let speed = match direction {
            Direction::ToServer => None,
            Direction::FromServer => self.reply_speed,
        };
        let mut from = PacedReader::new(from, speed);
        let mut deliver = async |piece: &[u8]| {
            tap.deliver(direction, piece.len()).await;
            match piece {
                [] => to.shutdown().await,
                _ => to.write_all(piece).await,
            }
        };
        if self.round_trip.is_zero() {
            loop {
                let piece = from.read().await?;
                deliver(piece).await?;
                if piece.is_empty() {
                    return Ok(());
                }
            }
        }

        let window = Semaphore::new(WINDOW);
        let (line, mut arrivals) = mpsc::unbounded_channel();
        let send = async {
            loop {
                let piece = from.read().await?.to_vec();
                let is_last = piece.is_empty();
                let room = window.acquire_many(piece.len() as u32).await;
                // The receiver goes first only when a write has failed, which ends this too.
                drop(line.send((Instant::now() + self.round_trip / 2, piece, room)));
                if is_last {
                    return io::Result::Ok(());
                }
            }
        };
        let receive = async {
            while let Some((due, piece, _room)) = arrivals.recv().await {
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                deliver(&piece).await?;
                if piece.is_empty() {
                    break;
                }
            }
            Ok(())
        };
        tokio::try_join!(send, receive).map(drop)
    }
}

/// Reads no faster than a given speed. An idle spell earns it no burst.
struct PacedReader<'a> {
    from: ReadHalf<'a>,
    speed: Option<NonZeroU64>,
    buffer: Vec<u8>,
    busy_until: Instant,
}

impl<'a> PacedReader<'a> {
    fn new(from: ReadHalf<'a>, speed: Option<NonZeroU64>) -> Self {
        // A piece takes at most 10 ms, so that a slow connection is also a smooth one.
        let size = speed.map_or(LARGEST_READ, |speed| (speed.get() / 100) as usize);
        Self {
            from,
            speed,
            buffer: vec![0; size.clamp(1, LARGEST_READ)],
            busy_until: Instant::now(),
        }
    }

    /// Empty at the end.
    async fn read(&mut self) -> io::Result<&[u8]> {
        let length = self.from.read(&mut self.buffer).await?;
        if let Some(speed) = self.speed {
            let now = Instant::now();
            let takes = Duration::from_secs_f64(length as f64 / speed.get() as f64);
            self.busy_until = self.busy_until.max(now - TIMER_SLACK) + takes;
            if self.busy_until > now {
                sleep_until(self.busy_until).await;
            }
        }
        Ok(&self.buffer[..length])
    }
}
