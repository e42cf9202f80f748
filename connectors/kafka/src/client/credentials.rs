//! Gives every Kafka client the current SASL password or OAUTHBEARER token.
//!
//! librdkafka keeps the password that a client was created with. It asks for a token only when a
//! client is polled, which is too late for a client that has been idle, and the admin client cannot
//! ask at all. So a task sets both on every client whenever they change.
//!
//! Invariant: a client's handle is in the list only while the client lives, and is used only while
//! the list is locked.

use std::ffi::{CStr, CString, c_char};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, UNIX_EPOCH};

use rdkafka::bindings as c;
use rdkafka::types::{RDKafka, RDKafkaRespErr};
use rowtide_core::{Error, Result, Token};
use secrecy::{ExposeSecret, SecretString};

use super::blocking::lock;
use super::native::Owned;
use crate::options::{Bearer, Sasl};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

pub struct CredentialRefresher {
    sasl: Sasl,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    handles: Vec<Handle>,
    current: Option<Credential>,
    last_error: Option<Error>,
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

/// A client's entry in the list. Dropping it removes the entry.
pub struct Registration {
    refresher: Arc<CredentialRefresher>,
    handle: usize,
}

impl CredentialRefresher {
    /// Renews the secret until the refresher and its registrations are dropped.
    pub fn start(sasl: Sasl) -> Arc<Self> {
        let state = Mutex::default();
        let refresher = Arc::new(Self { sasl, state });
        tokio::spawn(keep_renewing(Arc::downgrade(&refresher)));
        refresher
    }

    /// Why the last renewal failed, if it did.
    pub fn last_error(&self) -> Option<Error> {
        lock(&self.state).last_error.clone()
    }

    /// # Safety
    ///
    /// The registration must be dropped before the client that `handle` belongs to.
    #[allow(unsafe_code)]
    pub unsafe fn register(self: &Arc<Self>, handle: *mut RDKafka) -> Registration {
        let mut state = lock(&self.state);
        state.handles.push(Handle(handle));
        if let Some(current) = &state.current
            && let Err(error) = current.set_on(Handle(handle))
        {
            state.last_error.get_or_insert(error);
        }
        Registration {
            refresher: self.clone(),
            handle: handle.addr(),
        }
    }

    /// Notes that a broker refused the login. The token may be revoked, so the next renewal fetches
    /// a new one.
    pub fn note_refusal(&self) {
        lock(&self.state).was_refused = true;
    }

    pub fn has_had_secret(&self) -> bool {
        lock(&self.state).current.is_some()
    }

    /// Fetches the secret, and sets it on every client if it has changed.
    pub async fn renew(&self) -> Result<()> {
        let fetched = self.fetch().await;
        let mut state = lock(&self.state);
        let outcome = fetched.and_then(|latest| {
            if state
                .current
                .as_ref()
                .is_none_or(|current| *current != latest)
            {
                let mut handles = state.handles.iter();
                handles.try_for_each(|handle| latest.set_on(*handle))?;
                state.current = Some(latest);
            }
            Ok(())
        });
        state.last_error = outcome.clone().err();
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
                    // The request that was refused may be a background one, which reports nothing.
                    tracing::warn!(
                        "Kafka refused the token, so a new one is fetched. Check [kafka.sasl] if \
                         that does not help"
                    );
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
    /// The caller must hold the lock on the list of handles, which keeps the client alive.
    fn set_on(&self, handle: Handle) -> Result<()> {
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
    let mut error_text = [0_u8; 512];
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
            error_text.as_mut_ptr().cast::<c_char>(),
            error_text.len(),
        )
    };
    if code == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
        return Ok(());
    }
    let error_text = CStr::from_bytes_until_nul(&error_text).unwrap_or_default();
    // After the colon, librdkafka may quote the token.
    let error_text = error_text.to_string_lossy();
    Err(unusable(error_text.split(':').next().unwrap_or_default()))
}

fn c_text(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| unusable("it holds a NUL"))
}

fn unusable(why: &str) -> Error {
    Error::permanent(format!(
        "Kafka's client cannot use the password or token: {why}. Check [kafka.sasl]"
    ))
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut state = lock(&self.refresher.state);
        state.handles.retain(|other| other.0.addr() != self.handle);
    }
}

async fn keep_renewing(refresher: Weak<CredentialRefresher>) {
    while let Some(refresher) = refresher.upgrade() {
        let was_working = refresher.has_had_secret() && refresher.last_error().is_none();
        let pause = match refresher.renew().await {
            Ok(()) => CHECK_INTERVAL,
            Err(error) => {
                // Open connections may keep working, so this can be the only sign of the failure.
                if was_working {
                    tracing::warn!("{error}");
                }
                RETRY_INTERVAL
            }
        };
        drop(refresher);
        tokio::time::sleep(pause).await;
    }
}
