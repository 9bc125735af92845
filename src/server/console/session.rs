//! Who is at the browser, and whether a write came from one of our own pages.
//!
//! A cookie holds a random key and never the token, since browsers send it to every port of the host.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::{HeaderMap, HeaderValue, Method, header, request::Parts};
use parking_lot::Mutex;

use super::context::{Params, redirect};
use super::frame;
use crate::contract::Actor;
use crate::server::{App, exchange::Reply};
use crate::{Code, Error, Result, value::Digest};

const SESSION_LIFE: Duration = Duration::from_secs(12 * 3600);
/// A sign-in link is printed on a terminal, where others may read it later, so it expires soon.
const LINK_LIFE: Duration = Duration::from_secs(3600);
/// Beyond this, an actor's oldest session ends.
const SESSIONS_PER_ACTOR_MAX: usize = 50;

pub(in crate::server) struct Sessions {
    /// It has the port in it, so that two servers on one host do not sign each other's users out.
    cookie_name: String,
    is_encrypted: bool,
    sessions: KeyTable,
    links: KeyTable,
}

/// Actors and when their time is up, by the digest of a random key.
#[derive(Default)]
struct KeyTable(Mutex<HashMap<Digest, (Actor, Instant)>>);

impl Sessions {
    pub fn new(port: u16, is_encrypted: bool) -> Self {
        Self {
            cookie_name: format!("jobledger_{port}"),
            is_encrypted,
            sessions: KeyTable::default(),
            links: KeyTable::default(),
        }
    }

    /// The path of a link that signs one browser in as `actor`.
    pub fn link(&self, actor: Actor) -> String {
        format!("/sign-in?code={}", self.links.issue(actor, LINK_LIFE))
    }

    fn key<'h>(&self, headers: &'h HeaderMap) -> Option<&'h str> {
        let lines =
            headers.get_all(header::COOKIE).iter().filter_map(|line| str::from_utf8(line.as_bytes()).ok());
        let mut cookies = lines.flat_map(|line| line.split(';'));
        cookies.find_map(|cookie| cookie.trim().strip_prefix(&self.cookie_name)?.strip_prefix('='))
    }

    /// Sets the session cookie. It is `SameSite=Lax`, so that a link from a chat or a mail opens signed in. That is
    /// safe because no GET changes anything.
    fn with_cookie(&self, mut reply: Reply, key: &str, life: Duration) -> Reply {
        let name = &self.cookie_name;
        let secure = if self.is_encrypted { "; Secure" } else { "" };
        let cookie =
            format!("{name}={key}; Path=/; Max-Age={}; HttpOnly; SameSite=Lax{secure}", life.as_secs());
        reply.headers_mut().insert(header::SET_COOKIE, HeaderValue::try_from(cookie).expect("it is ASCII"));
        reply
    }
}

impl KeyTable {
    fn issue(&self, actor: Actor, life: Duration) -> String {
        let key = const_hex::encode(rand::random::<[u8; 32]>());
        let now = Instant::now();
        let mut keys = self.0.lock();
        keys.retain(|_, (_, ends)| *ends > now);
        let own = keys.iter().filter(|(_, (holder, _))| holder.name() == actor.name());
        let own: Vec<_> = own.map(|(digest, (_, ends))| (*ends, *digest)).collect();
        if own.len() >= SESSIONS_PER_ACTOR_MAX
            && let Some((_, oldest)) = own.iter().min()
        {
            keys.remove(oldest);
        }
        keys.insert(Digest::of(&key), (actor, now + life));
        key
    }

    fn holder(&self, key: &str) -> Option<Actor> {
        self.0.lock().get(&Digest::of(key)).cloned().and_then(unless_expired)
    }

    fn take(&self, key: &str) -> Option<Actor> {
        self.0.lock().remove(&Digest::of(key)).and_then(unless_expired)
    }
}

/// The bearer of the request's token, or else the holder of its session, while their token holds.
pub(super) async fn identify(app: &App, headers: &HeaderMap) -> Result<Actor> {
    if has_bearer(headers) {
        return app.authenticate(headers).await;
    }
    let sessions = &app.console.sessions;
    let actor = sessions.key(headers).and_then(|key| sessions.sessions.holder(key));
    let actor = actor.ok_or_else(|| Error::new(Code::Unauthenticated, "nobody is signed in"))?;
    app.check_token(&actor).await.map(|()| actor)
}

/// Refuses a write unless the browser vouches that it came from this server, or no browser sent it.
pub(super) fn check_origin(Parts { method, headers, .. }: &Parts) -> Result<()> {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let is_own = match (text("sec-fetch-site"), text("origin")) {
        _ if method != Method::POST => true,
        // This comes first because a proxy may rewrite `Host`.
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, host)| Some(host) == text("host")),
        (None, None) => has_bearer(headers),
    };
    if !is_own {
        return Err(Error::new(Code::CrossOrigin, "the form was not sent from this console"));
    }
    Ok(())
}

/// Trades a link's code, or a token from the form, for a session.
pub(super) async fn sign_in(app: Arc<App>, parts: Parts, body: Body) -> Result<Reply> {
    let sessions = &app.console.sessions;
    let form = Params::of_form(&app, body).await?;
    let next = form.text("next").filter(|next| is_own_path(next)).unwrap_or("/");
    let found = if parts.method == Method::POST {
        app.service.authenticate(form.text("token").unwrap_or_default().trim()).await
    } else if let Some(code) = Params::of_query(&parts).text("code") {
        sessions
            .links
            .take(code)
            .ok_or_else(|| Error::new(Code::Unauthenticated, "that link has been used, or has expired"))
    } else {
        return Ok(frame::sign_in(next, None));
    };
    Ok(match found {
        Ok(actor) => {
            sessions.with_cookie(redirect(next), &sessions.sessions.issue(actor, SESSION_LIFE), SESSION_LIFE)
        }
        Err(error) => frame::sign_in(next, Some(&error)),
    })
}

pub(super) fn sign_out(app: &App, parts: &Parts) -> Reply {
    let sessions = &app.console.sessions;
    sessions.key(&parts.headers).map(|key| sessions.sessions.take(key));
    sessions.with_cookie(redirect("/"), "", Duration::ZERO)
}

fn unless_expired((actor, ends): (Actor, Instant)) -> Option<Actor> {
    (ends > Instant::now()).then_some(actor)
}

/// A proxy in front may have an `Authorization` of its own, such as Basic.
fn has_bearer(headers: &HeaderMap) -> bool {
    let scheme = headers.get(header::AUTHORIZATION).and_then(|value| value.as_bytes().get(..7));
    scheme.is_some_and(|scheme| scheme.eq_ignore_ascii_case(b"bearer "))
}

/// Whether a browser would stay on this server, and not land on a path that only takes a POST.
fn is_own_path(path: &str) -> bool {
    let is_plain = path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    is_plain && path.starts_with('/') && !path.starts_with("//") && !path.starts_with("/sign-")
}
