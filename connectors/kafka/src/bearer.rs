//! Keeps every Kafka client supplied with an OAUTHBEARER token.
//!
//! librdkafka asks for a token only when a client is polled. That would be too late for one
//! that has sat idle, and the admin client has no way to ask. So tokens are pushed.
//!
//! Invariant: a client's handle is listed only while the client lives, and is used only under the
//! list's lock.

use std::ffi::{CStr, CString, c_char};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, UNIX_EPOCH};

use rdkafka::bindings::rd_kafka_oauthbearer_set_token;
use rdkafka::types::{RDKafka, RDKafkaRespErr};
use rowtide_core::{Error, Result, Token};
use secrecy::ExposeSecret;

use crate::producer::lock;
use crate::security::Bearer;

const LOOK_EVERY: Duration = Duration::from_millis(500);
const RETRY_AFTER: Duration = Duration::from_secs(5);

pub struct Supplier {
    bearer: Bearer,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    handles: Vec<Handle>,
    token: Option<Token>,
    trouble: Option<Error>,
    was_refused: bool,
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
    /// Renews the token until the supplier and its subscriptions are dropped.
    pub fn start(bearer: Bearer) -> Arc<Self> {
        let state = Mutex::default();
        let supplier = Arc::new(Self { bearer, state });
        tokio::spawn(keep_renewing(Arc::downgrade(&supplier)));
        supplier
    }

    /// Why the clients have no valid token, if they have none.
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
        if let Some(token) = &state.token
            && let Err(error) = self.give(Handle(handle), token)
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

    pub fn has_had_token(&self) -> bool {
        lock(&self.state).token.is_some()
    }

    /// Hands out the source's token, if that is a new one.
    pub async fn renew(&self) -> Result<()> {
        let was_refused = std::mem::take(&mut lock(&self.state).was_refused);
        if was_refused {
            self.bearer.tokens.discard().await;
        }
        let fetched = self.bearer.tokens.token().await;
        let mut state = lock(&self.state);
        let outcome = fetched.and_then(|token| {
            let is_new = state.token.as_ref().map(|held| held.expires) != Some(token.expires);
            if is_new {
                let mut handles = state.handles.iter();
                handles.try_for_each(|handle| self.give(*handle, &token))?;
                state.token = Some(token);
            }
            Ok(())
        });
        state.trouble = outcome.clone().err();
        outcome
    }

    #[allow(unsafe_code)]
    fn give(&self, handle: Handle, token: &Token) -> Result<()> {
        let unusable = |why: &str| {
            Error::permanent(format!(
                "Kafka's client cannot use the token: {why}. Check [kafka.sasl]"
            ))
        };
        let c_text = |text: &str| CString::new(text).map_err(|_| unusable("it holds a NUL"));
        let secret = c_text(token.secret.expose_secret())?;
        let principal = c_text(&self.bearer.principal)?;
        let words = self.bearer.extensions.iter();
        let words = words.flat_map(|(name, value)| [c_text(name), c_text(value)]);
        let words = words.collect::<Result<Vec<_>>>()?;
        let mut extensions: Vec<_> = words.iter().map(|word| word.as_ptr()).collect();
        let expires = token.expires.duration_since(UNIX_EPOCH).unwrap_or_default();
        let mut complaint = [0_u8; 512];
        // SAFETY: the handle is listed and the caller holds the lock, so its client lives. The
        // strings outlive the call, which copies them, and both lengths are their buffers'.
        let code = unsafe {
            rd_kafka_oauthbearer_set_token(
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
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut state = lock(&self.supplier.state);
        state.handles.retain(|other| other.0.addr() != self.handle);
    }
}

async fn keep_renewing(supplier: Weak<Supplier>) {
    while let Some(supplier) = supplier.upgrade() {
        let was_well = supplier.has_had_token() && supplier.trouble().is_none();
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
