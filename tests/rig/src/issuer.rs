//! A token service on loopback. It answers as Entra, as Azure's two managed identity services and
//! as a plain OAuth 2 server. Its tokens are unsigned JWTs, which Kafka's default validator reads.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Form, Json, Router};
use chrono::Utc;
use rowtide_standin::TokenJudge;
use serde_json::{Value, json};

use crate::tls::Identity;
use crate::web::{WebServer, basic_authorization};

pub const TENANT: &str = "contoso.example";
pub const CLIENT_ID: &str = "rowtide-client";
/// With characters that a form must escape.
pub const CLIENT_SECRET: &str = "Client+s3cret&of=the~rig";
pub const IDENTITY_HEADER: &str = "Identity-header-of-the-rig";
pub const KAFKA_SCOPE: &str = "kafka";
const AZURE_SQL: &str = "https://database.windows.net/";

pub struct Issuer {
    server: WebServer,
    shared: Shared,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<Tokens>>);

struct Tokens {
    lifetime: Duration,
    issued: Vec<Issued>,
    is_down: bool,
    expires_next: bool,
    turned_away: usize,
}

struct Issued {
    token: String,
    expires: i64,
}

type Fields = HashMap<String, String>;
type Answer = Result<Json<Value>, (StatusCode, Json<Value>)>;

impl Issuer {
    pub fn start(lifetime: Duration, identity: Option<&Identity>) -> Self {
        let shared = Shared(Arc::new(Mutex::new(Tokens {
            lifetime,
            issued: Vec::new(),
            is_down: false,
            expires_next: false,
            turned_away: 0,
        })));
        let routes = Router::new()
            .route("/{tenant}/oauth2/v2.0/token", post(entra))
            .route("/token", post(oauth))
            .route("/identity", get(managed_identity))
            .with_state(shared.clone());
        let server = WebServer::start(routes, identity);
        Self { server, shared }
    }

    pub fn authority(&self) -> String {
        self.server.url.clone()
    }

    pub fn token_url(&self) -> String {
        format!("{}/token", self.server.url)
    }

    pub fn identity_url(&self) -> String {
        format!("{}/identity", self.server.url)
    }

    /// Every token so far, oldest first.
    pub fn tokens(&self) -> Vec<String> {
        let tokens = self.shared.lock();
        tokens.issued.iter().map(|i| i.token.clone()).collect()
    }

    pub fn is_valid(&self, token: &str) -> bool {
        self.shared.is_valid(token)
    }

    pub fn revoke_all(&self) {
        let mut tokens = self.shared.lock();
        tokens.issued.iter_mut().for_each(|i| i.expires = 0);
    }

    /// The next token is said to last an hour, and has expired already.
    pub fn expire_next(&self) {
        self.shared.lock().expires_next = true;
    }

    /// While down, it answers 503.
    pub fn set_down(&self, is_down: bool) {
        self.shared.lock().is_down = is_down;
    }

    pub fn turned_away(&self) -> usize {
        self.shared.lock().turned_away
    }

    /// Lets the stand-in take each valid token for `login`.
    pub fn judge(&self, login: &str) -> TokenJudge {
        let (shared, login) = (self.shared.clone(), login.to_owned());
        Arc::new(move |token| shared.is_valid(token).then(|| login.clone()))
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Tokens> {
        self.0.lock().expect("no handler panics")
    }

    fn is_valid(&self, token: &str) -> bool {
        let now = Utc::now().timestamp();
        let tokens = self.lock();
        let mut issued = tokens.issued.iter();
        issued.any(|issued| issued.token == token && now < issued.expires)
    }

    /// `lifetime` writes the seconds that the token lasts, and the second at which it ends.
    fn issue(&self, lifetime: impl FnOnce(i64, i64) -> Value) -> Answer {
        let mut tokens = self.lock();
        if tokens.is_down {
            tokens.turned_away += 1;
            return refuse(StatusCode::SERVICE_UNAVAILABLE, "try again later");
        }
        let (now, seconds) = (Utc::now().timestamp(), tokens.lifetime.as_secs() as i64);
        // Rounded up, so that a token lasts at least as long as the answer says.
        let (now, seconds, expires) = match std::mem::take(&mut tokens.expires_next) {
            true => (now - 120, 3600, now - 60),
            false => (now, seconds, now + seconds + 1),
        };
        let id = uuid::Uuid::new_v4().to_string();
        let claims = json!({ "sub": CLIENT_ID, "iat": now, "exp": expires, "jti": id });
        let token = format!("{}.{}.", encode(&json!({ "alg": "none" })), encode(&claims));
        let mut answer = lifetime(seconds, expires);
        answer["token_type"] = "Bearer".into();
        answer["access_token"] = token.clone().into();
        tokens.issued.push(Issued { token, expires });
        Ok(Json(answer))
    }
}

fn encode(part: &Value) -> String {
    let text = openssl::base64::encode_block(part.to_string().as_bytes());
    text.replace('+', "-").replace('/', "_").replace('=', "")
}

fn refuse(status: StatusCode, why: &str) -> Answer {
    let body = json!({ "error": "invalid_request", "error_description": why });
    Err((status, Json(body)))
}

fn has(fields: &Fields, wanted: &[(&str, &str)]) -> bool {
    let mut wanted = wanted.iter();
    wanted.all(|(name, value)| fields.get(*name).is_some_and(|given| given == value))
}

async fn entra(
    State(shared): State<Shared>,
    Path(tenant): Path<String>,
    Form(form): Form<Fields>,
) -> Answer {
    let scope = format!("{AZURE_SQL}.default");
    let wanted = [("grant_type", "client_credentials"), ("scope", &scope)];
    if tenant != TENANT || !has(&form, &wanted) {
        return refuse(StatusCode::BAD_REQUEST, "wrong tenant, grant or scope");
    }
    let client = [("client_id", CLIENT_ID), ("client_secret", CLIENT_SECRET)];
    if !has(&form, &client) {
        // The error quotes the secret on purpose, to test that a client does not log it.
        let given = form.get("client_secret").map_or("", String::as_str);
        let why = format!("Invalid client secret {given}");
        return refuse(StatusCode::UNAUTHORIZED, &why);
    }
    shared.issue(|seconds, _| json!({ "expires_in": seconds }))
}

async fn oauth(
    State(shared): State<Shared>,
    headers: HeaderMap,
    Form(form): Form<Fields>,
) -> Answer {
    let login = basic_authorization(CLIENT_ID, CLIENT_SECRET);
    if headers.get("authorization").is_none_or(|h| *h != login) {
        return refuse(StatusCode::UNAUTHORIZED, "Invalid client secret");
    }
    let wanted = [("grant_type", "client_credentials"), ("scope", KAFKA_SCOPE)];
    if !has(&form, &wanted) {
        return refuse(StatusCode::BAD_REQUEST, "wrong grant or scope");
    }
    shared.issue(|seconds, _| json!({ "expires_in": seconds }))
}

async fn managed_identity(
    State(shared): State<Shared>,
    headers: HeaderMap,
    Query(query): Query<Fields>,
) -> Answer {
    let asks = |version, header: &str, value: &str| {
        has(&query, &[("api-version", version), ("resource", AZURE_SQL)])
            && headers.get(header).is_some_and(|given| given == value)
    };
    if query.get("client_id").is_some_and(|id| id != CLIENT_ID) {
        refuse(StatusCode::BAD_REQUEST, "Identity not found")
    } else if asks("2018-02-01", "metadata", "true") {
        shared.issue(|seconds, _| json!({ "expires_in": seconds.to_string() }))
    } else if asks("2019-08-01", "x-identity-header", IDENTITY_HEADER) {
        shared.issue(|_, expires| json!({ "expires_on": expires.to_string() }))
    } else {
        refuse(StatusCode::BAD_REQUEST, "wrong version, resource or header")
    }
}
