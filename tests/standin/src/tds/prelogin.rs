//! PRELOGIN, in which client and server agree on encryption and on tokens.
//!
//! Invariant: encryption covers a whole connection or none of it.

use super::reader::{Reader, malformed};
use super::token::VERSION;
use crate::error::Result;

const ENCRYPTION: u8 = 1;
const TOKEN_LOGIN: u8 = 6;
const LAST: u8 = 0xFF;

const OFF: u8 = 0;
const ON: u8 = 1;
const NOT_SUPPORTED: u8 = 2;
const REQUIRED: u8 = 3;

pub struct Prelogin {
    encryption: u8,
    has_token: bool,
}

impl Prelogin {
    pub fn decode(body: &[u8]) -> Result<Self> {
        let mut prelogin = Self {
            encryption: NOT_SUPPORTED,
            has_token: false,
        };
        let mut options = Reader(body);
        loop {
            let id = options.u8()?;
            if id == LAST {
                return Ok(prelogin);
            }
            let offset = options.u16()?.swap_bytes();
            let _length = options.u16()?;
            let first = body.get(usize::from(offset)).copied();
            match id {
                ENCRYPTION => prelogin.encryption = first.ok_or_else(malformed)?,
                TOKEN_LOGIN => prelogin.has_token = first == Some(1),
                _ => {}
            }
        }
    }

    pub fn can_encrypt(&self) -> bool {
        self.encryption != NOT_SUPPORTED
    }

    /// The version, whether a handshake follows, no MARS, and whether tokens are taken.
    pub fn answer(&self, encrypts: bool, takes_tokens: bool) -> Vec<u8> {
        let encryption = match (encrypts, self.encryption) {
            (false, _) => NOT_SUPPORTED,
            (true, OFF) => REQUIRED,
            (true, _) => ON,
        };
        let version = [&VERSION[..], &[0, 0]].concat();
        let mut options = vec![
            (0, version),
            (ENCRYPTION, vec![encryption]),
            (2, vec![0]),
            (3, vec![]),
            (4, vec![0]),
        ];
        if self.has_token && takes_tokens {
            options.push((TOKEN_LOGIN, vec![1]));
        }
        let (mut answer, mut offset) = (Vec::new(), options.len() * 5 + 1);
        for (id, value) in &options {
            answer.extend([*id, 0, offset as u8, 0, value.len() as u8]);
            offset += value.len();
        }
        answer.push(LAST);
        answer.extend(options.into_iter().flat_map(|(_, value)| value));
        answer
    }
}
