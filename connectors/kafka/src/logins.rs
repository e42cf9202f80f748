//! Keeps every Kafka client supplied with the current SASL password or OAUTHBEARER token.
//!
//! librdkafka keeps the password that a client was made with. It asks for a token only when a
//! client is polled, which is too late for one that has sat idle, and the admin client has no way
//! to ask. So both are pushed.
//!
//! Invariant: a client's handle is listed only while the client lives, and is used only under the
//! list's lock.

use std::ffi::{CStr, CString, c_char};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, UNIX_EPOCH};

use rdkafka::bindings as c;
use rdkafka::types::{RDKafka, RDKafkaRespErr};
use rowtide_core::{Error, Result, Token};
use secrecy::{ExposeSecret, SecretString};

use crate::clients::Owned;
use crate::producer::lock;
use crate::security::{Bearer, Sasl};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const RETRY_AFTER: Duration = Duration::from_secs(5);

pub struct Supplier {
    sasl: Sasl,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    handles: Vec<Handle>,
    held: Option<Credential>,
    trouble: Option<Error>,
    was_refused: bool,
}

enum Credential {
    Password(String, SecretString),
    Token(Bearer, Token),
}

#[derive(Clone, Copy)]
struct Handle(*mut RDKafka);

// SAFETY: librdkafka's calls are thread-safe.
#[allow(unsafe_code)]
unsafe impl Send for Handle {}

/// A client's place on the list.
pub struct Subscription {
    supplier: Arc<Supplier>,
    handle: usize,
}

impl Supplier {
    /// Renews the secret until the supplier and its subscriptions are dropped.
    pub fn start(sasl: Sasl) -> Arc<Self> {
        let state = Mutex::default();
        let supplier = Arc::new(Self { sasl, state });
        tokio::spawn(keep_renewing(Arc::downgrade(&supplier)));
        supplier
    }

    /// Why the clients have no valid secret, if they have none.
    pub fn trouble(&self) -> Option<Error> {
        lock(&self.state).trouble.clone()
    }

    /// # Safety
    ///
    /// The subscription must be dropped before the client that `handle` belongs to.
    #[allow(unsafe_code)]
    pub unsafe fn subscribe(self: &Arc<Self>, handle: *mut RDKafka) -> Subscription {
        let mut state = lock(&self.state);
        state.handles.push(Handle(handle));
        if let Some(held) = &state.held
            && let Err(error) = held.give_to(Handle(handle))
        {
            state.trouble.get_or_insert(error);
        }
        Subscription {
            supplier: self.clone(),
            handle: handle.addr(),
        }
    }

    /// A broker refuses the token, perhaps a revoked one, so the next renewal fetches another.
    pub fn note_refusal(&self) {
        lock(&self.state).was_refused = true;
    }

    pub fn has_had_secret(&self) -> bool {
        lock(&self.state).held.is_some()
    }

    /// Hands out the current secret, if that is a new one.
    pub async fn renew(&self) -> Result<()> {
        let fetched = self.fetch().await;
        let mut state = lock(&self.state);
        let outcome = fetched.and_then(|current| {
            if state.held.as_ref().is_none_or(|held| *held != current) {
                let mut handles = state.handles.iter();
                handles.try_for_each(|handle| current.give_to(*handle))?;
                state.held = Some(current);
            }
            Ok(())
        });
        state.trouble = outcome.clone().err();
        outcome
    }

    async fn fetch(&self) -> Result<Credential> {
        let was_refused = std::mem::take(&mut lock(&self.state).was_refused);
        match &self.sasl {
            Sasl::Password { user, password, .. } => {
                Ok(Credential::Password(user.clone(), password.current()))
            }
            Sasl::Bearer(bearer) => {
                if was_refused {
                    bearer.tokens.discard().await;
                }
                let token = bearer.tokens.token().await?;
                Ok(Credential::Token(bearer.clone(), token))
            }
        }
    }
}

impl PartialEq for Credential {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Password(_, a), Self::Password(_, b)) => a.expose_secret() == b.expose_secret(),
            (Self::Token(_, a), Self::Token(_, b)) => a.expires == b.expires,
            _ => false,
        }
    }
}

impl Credential {
    /// The caller holds the lock of the list that has `handle`, so its client lives.
    fn give_to(&self, handle: Handle) -> Result<()> {
        match self {
            Self::Password(user, password) => set_password(handle, user, password),
            Self::Token(bearer, token) => set_token(handle, bearer, token),
        }
    }
}

#[allow(unsafe_code)]
fn set_password(handle: Handle, user: &str, password: &SecretString) -> Result<()> {
    let (user, password) = (c_text(user)?, c_text(password.expose_secret())?);
    // SAFETY: the client lives, and the strings outlive the call, which copies them.
    let error = Owned(
        unsafe { c::rd_kafka_sasl_set_credentials(handle.0, user.as_ptr(), password.as_ptr()) },
        c::rd_kafka_error_destroy,
    );
    match error.0.is_null() {
        true => Ok(()),
        false => Err(unusable("it was refused")),
    }
}

#[allow(unsafe_code)]
fn set_token(handle: Handle, bearer: &Bearer, token: &Token) -> Result<()> {
    let secret = c_text(token.secret.expose_secret())?;
    let principal = c_text(&bearer.principal)?;
    let words = bearer.extensions.iter();
    let words = words.flat_map(|(name, value)| [c_text(name), c_text(value)]);
    let words = words.collect::<Result<Vec<_>>>()?;
    let mut extensions: Vec<_> = words.iter().map(|word| word.as_ptr()).collect();
    let expires = token.expires.duration_since(UNIX_EPOCH).unwrap_or_default();
    let mut complaint = [0_u8; 512];
    // SAFETY: the client lives. The strings outlive the call, which copies them, and both lengths
    // are their buffers'.
    let code = unsafe {
        c::rd_kafka_oauthbearer_set_token(
            handle.0,
            secret.as_ptr(),
            expires.as_millis().try_into().unwrap_or(i64::MAX),
            principal.as_ptr(),
            extensions.as_mut_ptr(),
            extensions.len(),
            complaint.as_mut_ptr().cast::<c_char>(),
            complaint.len(),
        )
    };
    if code == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
        return Ok(());
    }
    let complaint = CStr::from_bytes_until_nul(&complaint).unwrap_or_default();
    // After the colon, librdkafka may quote the token.
    let complaint = complaint.to_string_lossy();
    Err(unusable(complaint.split(':').next().unwrap_or_default()))
}

fn c_text(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| unusable("it holds a NUL"))
}

fn unusable(why: &str) -> Error {
    Error::permanent(format!(
        "Kafka's client cannot use the password or token: {why}. Check [kafka.sasl]"
    ))
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut state = lock(&self.supplier.state);
        state.handles.retain(|other| other.0.addr() != self.handle);
    }
}

async fn keep_renewing(supplier: Weak<Supplier>) {
    while let Some(supplier) = supplier.upgrade() {
        let was_well = supplier.has_had_secret() && supplier.trouble().is_none();
        let pause = match supplier.renew().await {
            Ok(()) => LOOK_EVERY,
            Err(error) => {
                // Open connections may work on, so no call need fail and say it.
                if was_well {
                    tracing::warn!("{error}");
                }
                RETRY_AFTER
            }
        };
        drop(supplier);
        tokio::time::sleep(pause).await;
    }
}
