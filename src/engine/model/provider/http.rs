//! What the two HTTP protocols share: the address, the key, the stream and the retry headers.
//!
//! The usual key goes to no other server than the provider's, unless the user says so. Redirects
//! are never followed.

use std::time::Duration;

use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Response, Url};
use serde_json::{Value, json};

use super::{CallFault, Listener, PartialReply, Question, excerpt};
use crate::engine::model::order::InOrder;
use crate::engine::model::settings::{Model, base_url};
use crate::engine::net::{Clients, SseReader, root_cause};
use crate::value::footprint;

/// An event for each token makes a stream up to a hundred times the size of its text.
const STREAM_BYTES_MAX: usize = 256 << 20;
const ERROR_BYTES_MAX: usize = 64 << 10;

/// One provider's dialect.
pub(super) struct Protocol {
    /// The provider's own base address, and the variable by which its clients override that.
    pub url: &'static str,
    pub url_variable: &'static str,
    pub key_variables: &'static [&'static str],
    /// A header that gateways read the key from, although the provider's clients have left it behind.
    pub older_key_header: Option<&'static str>,
    pub path: &'static str,
    pub headers: &'static [(&'static str, &'static str)],
    /// The request's body, without its messages. The flag says that it goes to the provider itself.
    pub body: fn(&Model, &Question<'_>, bool) -> Value,
    /// The system prompt is the first of the messages, and not a field of the body.
    pub has_system_message: bool,
    /// Adds one event of the stream to the draft.
    pub event: fn(&Value, &mut PartialReply) -> Result<(), CallFault>,
    /// Judges the draft once the stream has ended.
    pub verdict: fn(&PartialReply) -> Result<(), CallFault>,
    /// The fault for an `error` object, given the HTTP status if it came with one, and a message.
    pub fault: fn(&Value, Option<u64>, String) -> CallFault,
}

#[derive(Debug, PartialEq)]
struct RequestTarget {
    url: Url,
    /// The key, or how to supply one if the server turns out to want it.
    key: Result<String, String>,
    /// A second header for the key.
    key_header: Option<&'static str>,
    is_own: bool,
}

impl Protocol {
    pub async fn send(
        &self,
        clients: &Clients,
        model: &Model,
        question: &Question<'_>,
        partial: &mut PartialReply,
        listener: Listener<'_>,
    ) -> Result<(), CallFault> {
        let target = self.target(model, &|name| std::env::var(name).ok())?;
        let body = self.request(model, question, target.is_own);
        let client =
            clients.to(&target.url).await.map_err(|error| CallFault::Permanent(error.to_string()))?;
        let mut request = client.post(target.url.clone()).header(CONTENT_TYPE, "application/json").body(body);
        for (name, value) in self.headers {
            request = request.header(*name, *value);
        }
        if let Ok(key) = &target.key {
            request = request.header(AUTHORIZATION, secret(&format!("Bearer {key}"))?);
            if let Some(name) = target.key_header {
                request = request.header(name, secret(key)?);
            }
        }
        let response = request.send().await.map_err(|error| {
            let origin = target.url.origin().ascii_serialization();
            CallFault::transient(format!("cannot reach {origin}: {}", root_cause(error)))
        })?;
        if response.status().is_success() {
            self.receive(response, partial, listener).await
        } else {
            Err(self.refusal(response, &target).await)
        }
    }

    pub fn read_all(&self, stream: &[u8], partial: &mut PartialReply) -> Result<(), CallFault> {
        self.read(&mut SseReader::default(), stream, partial)?;
        self.close(SseReader::default(), partial)
    }

    fn request(&self, model: &Model, question: &Question<'_>, is_own: bool) -> String {
        let mut fields = (self.body)(model, question, is_own);
        json_patch::merge(&mut fields, &model.options.clone().into());
        let conversation = &*question.conversation;
        let system = conversation.system.as_ref().filter(|_| self.has_system_message);
        let system = system.map(|text| json!({"role": "system", "content": text}));
        conversation.encoded.request(&InOrder(&fields).to_string(), system)
    }

    /// Many services speak these protocols, and one provider's key must not reach another by default.
    fn target(
        &self,
        model: &Model,
        env: &dyn Fn(&str) -> Option<String>,
    ) -> Result<RequestTarget, CallFault> {
        let read = |name: &str| env(name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
        let parse = |text: &str| base_url(text).map_err(|error| CallFault::Permanent(error.to_string()));
        let base = model.url.clone().or_else(|| read(self.url_variable));
        let mut url = parse(base.as_deref().unwrap_or(self.url))?;
        let is_own = url.origin() == parse(self.url)?.origin();

        let usual = self.key_variables[0];
        let variables = match &model.key_env {
            Some(name) => &[name.as_str()],
            None if is_own || model.url.is_none() => self.key_variables,
            None => &[],
        };
        let found = variables.iter().find_map(|name| Some((*name, read(name)?)));
        // The other usual variables hold tokens, which are refused in the place of a key.
        let is_token = found.as_ref().is_some_and(|(name, _)| self.key_variables[1..].contains(name));
        let key_header = self.older_key_header.filter(|_| !is_own && !is_token);
        let key = match found {
            Some((_, key)) => Ok(key),
            None if is_own || model.key_env.is_some() => return Err(CallFault::no_key(variables[0])),
            None if variables.is_empty() => Err(format!(
                "a model with a `url` gets only the key that `key_env` names, as in `key_env: {usual}`"
            )),
            None => Err(format!("set {usual}, or name another variable with `key_env`")),
        };
        // People write Anthropic's base both with and without its `/v1`.
        let base = url.path().trim_end_matches('/');
        let base = if self.path.starts_with("/v1") { base.trim_end_matches("/v1") } else { base };
        url.set_path(&format!("{base}{}", self.path));
        Ok(RequestTarget { url, key, key_header, is_own })
    }

    async fn receive(
        &self,
        mut response: Response,
        partial: &mut PartialReply,
        listener: Listener<'_>,
    ) -> Result<(), CallFault> {
        let kind = header(response.headers(), CONTENT_TYPE.as_str()).unwrap_or("text/event-stream");
        if kind.starts_with("application/json") || kind.starts_with("text/html") {
            let kind = kind.to_owned();
            let body = start_of_body(response).await;
            // A gateway that has already sent its status reports an error in the body.
            if let Some(error) = error_in(&body) {
                return Err((self.fault)(
                    &error,
                    None,
                    format!("the server reports: {}", explanation(&error)),
                ));
            }
            let message = format!("the server sent {kind} and not a stream of events: {}", excerpt(&body));
            return Err(CallFault::Permanent(format!("{message}; check the model's `url`")));
        }
        let mut events = SseReader::default();
        let mut received_bytes = 0;
        while !partial.is_closed {
            let chunk = response.chunk().await;
            let broke = |error| CallFault::transient(format!("the reply was cut off: {}", root_cause(error)));
            let Some(chunk) = chunk.map_err(broke)? else { break };
            received_bytes += chunk.len();
            if received_bytes > STREAM_BYTES_MAX {
                return Err(CallFault::Unusable(format!(
                    "the reply's stream is over {} MiB",
                    STREAM_BYTES_MAX >> 20
                )));
            }
            self.read(&mut events, &chunk, partial)?;
            listener(partial);
        }
        self.close(events, partial)
    }

    fn read(
        &self,
        events: &mut SseReader,
        bytes: &[u8],
        partial: &mut PartialReply,
    ) -> Result<(), CallFault> {
        for data in events.feed(bytes) {
            partial.is_closed |= data.trim_ascii() == b"[DONE]";
            if partial.is_closed {
                break;
            }
            footprint::check_json(&data).map_err(|error| CallFault::Permanent(error.to_string()))?;
            let event: Value = serde_json::from_slice(&data).map_err(|cause| {
                CallFault::transient(format!("an event of the reply is damaged: {cause}"))
            })?;
            let errors = [&event["error"], &event["choices"][0]["error"]];
            if let Some(error) = errors.into_iter().find(|error| !error.is_null()) {
                let message = format!("the reply broke off with an error: {}", explanation(error));
                return Err((self.fault)(error, None, message));
            }
            partial.has_begun = true;
            (self.event)(&event, partial)?;
        }
        Ok(())
    }

    /// Some servers leave out the blank line after their last event.
    fn close(&self, mut events: SseReader, partial: &mut PartialReply) -> Result<(), CallFault> {
        self.read(&mut events, b"\n\n", partial)?;
        (self.verdict)(partial)
    }

    async fn refusal(&self, response: Response, target: &RequestTarget) -> CallFault {
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        if response.status().is_redirection() {
            return CallFault::Permanent(format!(
                "HTTP {status}: redirects are not followed; correct the `url`"
            ));
        }
        let body = start_of_body(response).await;
        let error = error_in(&body).unwrap_or_else(|| body.into());
        let mut message = format!("HTTP {status}: {}", explanation(&error));
        if let (401 | 403, Err(advice)) = (status, &target.key) {
            message += &format!("; no key was sent: {advice}");
        }
        match ((self.fault)(&error, Some(status.into()), message), header(&headers, "x-should-retry")) {
            (CallFault::Transient { message, .. }, Some("false")) => CallFault::Permanent(message),
            (CallFault::Transient { message, .. }, _) => {
                CallFault::Transient { message, wait: retry_after(&headers) }
            }
            (fault, Some("true")) => {
                CallFault::Transient { message: fault.message().to_owned(), wait: retry_after(&headers) }
            }
            (fault, _) => fault,
        }
    }
}

async fn start_of_body(mut response: Response) -> String {
    let mut body = Vec::new();
    while body.len() < ERROR_BYTES_MAX
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend(chunk);
    }
    String::from_utf8_lossy(&body).into_owned()
}

fn secret(text: &str) -> Result<HeaderValue, CallFault> {
    let mut value = HeaderValue::try_from(text)
        .map_err(|_| CallFault::Permanent("the key holds a character that no key has".into()))?;
    value.set_sensitive(true);
    Ok(value)
}

fn error_in(body: &str) -> Option<Value> {
    let body: Value = serde_json::from_str(body).ok()?;
    // Gemini puts its error in a list.
    let error = &body.get(0).unwrap_or(&body)["error"];
    (!error.is_null()).then(|| error.clone())
}

fn explanation(error: &Value) -> String {
    let mut words =
        error["message"].as_str().or(error.as_str()).map_or_else(|| error.to_string(), str::to_owned);
    // OpenRouter's own message says only that the provider failed.
    if let Some(cause) = error["metadata"]["raw"].as_str() {
        words += &format!(": {cause}");
    }
    excerpt(&words).to_owned()
}

fn header<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    headers.get(name)?.to_str().ok()
}

/// The wait that a provider asks for: in milliseconds, in seconds, or until a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let number = |name| header(headers, name)?.parse::<f64>().ok();
    let seconds = number("retry-after-ms").map(|ms| ms / 1000.0).or(number("retry-after")).or_else(|| {
        let date = chrono::DateTime::parse_from_rfc2822(header(headers, "retry-after")?).ok()?;
        Some((date.to_utc() - chrono::Utc::now()).as_seconds_f64())
    });
    Duration::try_from_secs_f64(seconds?).ok().filter(|wait| !wait.is_zero())
}

#[cfg(test)]
mod tests {
    use super::super::{anthropic, openai};
    use super::*;

    /// Where a request would go and with which key. Nothing is sent.
    fn target(protocol: &Protocol, mut model: Value, env: &Value) -> Result<RequestTarget, CallFault> {
        model["provider"] = "openai".into();
        let model = serde_json::from_value(model).unwrap();
        protocol.target(&model, &|name| env[name].as_str().map(str::to_owned))
    }

    #[test]
    fn the_usual_key_goes_only_to_the_provider() {
        let env = json!({"OPENAI_API_KEY": "usual\n", "OTHER": "other"});
        let find = |model| target(&openai::PROTOCOL, model, &env).unwrap().key;
        let key = |model| find(model).ok();
        assert_eq!(key(json!({})).as_deref(), Some("usual"));
        assert_eq!(key(json!({"url": "https://api.openai.com/v1/"})).as_deref(), Some("usual"));
        assert_eq!(key(json!({"url": "http://api.openai.com/v1"})), None);
        assert_eq!(key(json!({"url": "https://api.openai.com.example/v1"})), None);
        assert_eq!(key(json!({"url": "http://localhost:11434/v1"})), None);
        let advice = find(json!({"url": "https://localhost.example"})).unwrap_err();
        assert!(advice.contains("`key_env: OPENAI_API_KEY`"), "{advice}");
        assert_eq!(
            key(json!({"url": "https://models.example", "key_env": "OTHER"})).as_deref(),
            Some("other")
        );
    }

    #[test]
    fn a_key_is_demanded_only_where_it_is_needed() {
        let missing = |name| Err(CallFault::Permanent(format!("there is no key; set the variable {name}")));
        let find = |model| target(&anthropic::PROTOCOL, model, &json!({}));
        assert_eq!(find(json!({})), missing("ANTHROPIC_API_KEY"));
        assert_eq!(find(json!({"url": "http://localhost:1", "key_env": "MINE"})), missing("MINE"));
        for url in ["http://localhost:1", "http://localhost:1/v1/"] {
            let RequestTarget { url, key, .. } = find(json!({"url": url})).unwrap();
            assert_eq!((url.as_str(), key.ok()), ("http://localhost:1/v1/messages", None));
        }
    }

    #[test]
    fn a_wait_is_read_in_each_of_its_forms() {
        let wait = |name: &'static str, value: &str| {
            retry_after(&HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]))
        };
        assert_eq!(wait("retry-after-ms", "250"), Some(Duration::from_millis(250)));
        assert_eq!(wait("retry-after", "1.5"), Some(Duration::from_millis(1500)));
        assert!(wait("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT").unwrap() > Duration::from_secs(86_400));
        for unusable in ["-1", "NaN", "1e300", "soon", "Thu, 01 Jan 1970 00:00:00 GMT"] {
            assert_eq!(wait("retry-after", unusable), None);
        }
    }
}
