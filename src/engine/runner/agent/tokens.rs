//! Which values in a login's files are secrets, and which of them a refresh has changed.

use serde_json::Value;

use crate::engine::runner::secret_like::{is_like_secret, is_secret_name};
use crate::value::pointer;

/// A shorter value is a setting, such as a type of token.
const TOKEN_BYTES_MIN: usize = 12;
/// The names of what an OAuth refresh gives, as [`letters_of`] spells them.
const REFRESH_TOKENS: [&str; 2] = ["refreshtoken", "refresh"];
const OTHER_TOKENS: [&str; 4] = ["accesstoken", "access", "idtoken", "token"];
/// The names of the times that go with those end with one of these.
const TIMES: [&str; 6] = ["expires", "expiresat", "expiresin", "expiry", "expirydate", "lastrefresh"];

/// The fields that a refresh has changed.
pub(super) struct Refresh(Vec<Change>);

struct Change {
    path: String,
    old: Value,
    new: Value,
}

/// A value that is neither an object nor a list.
struct Field<'a> {
    path: String,
    parent: String,
    /// An item of a list goes by the list's name.
    name: &'a str,
    value: &'a Value,
}

impl Refresh {
    /// The new tokens in `after`, with their times, if it has any. Only tokens that lie beside a refresh token
    /// count, so that a key or a setting with a like name is never taken for one.
    pub fn between(before: &Value, after: &Value) -> Option<Self> {
        let fields = fields(before);
        let is_refresh_token = |field: &&Field| REFRESH_TOKENS.contains(&&*letters_of(field.name));
        let grants: Vec<_> =
            fields.iter().filter(is_refresh_token).filter(|field| field.secret().is_some()).collect();
        let mut changes = Vec::new();
        let mut has_token = false;
        for field in &fields {
            let Some(new) = after.pointer(&field.path).filter(|new| *new != field.value) else { continue };
            let name = letters_of(field.name);
            let is_token = (REFRESH_TOKENS.contains(&&*name) || OTHER_TOKENS.contains(&&*name))
                && field.secret().is_some()
                && grants.iter().any(|grant| grant.parent == field.parent);
            let is_time = TIMES.iter().any(|ending| name.ends_with(ending));
            if is_token && !is_plain_token(new) {
                // The agent has logged out, or has not refreshed at all.
                return None;
            }
            if is_token || is_time && is_plain_time(new) {
                has_token |= is_token;
                changes.push(Change { path: field.path.clone(), old: field.value.clone(), new: new.clone() });
            }
        }
        has_token.then_some(Self(changes))
    }

    /// `login` with the new values. It is `None` if `login` has others of its own, which are of another refresh.
    pub fn applied_to(&self, login: &Value) -> Option<Value> {
        let mut login = login.clone();
        for Change { path, old, new } in &self.0 {
            let field = login.pointer_mut(path).filter(|field| *field == old || *field == new)?;
            field.clone_from(new);
        }
        Some(login)
    }
}

impl Field<'_> {
    fn secret(&self) -> Option<String> {
        secret(self.name, self.value.as_str()?)
    }
}

pub(super) fn secrets_in_json(json: &Value) -> Vec<String> {
    fields(json).iter().filter_map(Field::secret).collect()
}

/// For `.env`, TOML and YAML, and for a file such as `token` that holds nothing else.
pub(super) fn secrets_in_text(file_name: &str, text: &str) -> Vec<String> {
    let settings = text.lines().filter_map(|line| line.split_once(['=', ':']));
    let settings = settings.map(|(name, value)| (name.trim(), value.trim().trim_matches(['"', '\''])));
    settings.chain([(file_name, text.trim())]).filter_map(|(name, value)| secret(name, value)).collect()
}

fn secret(name: &str, value: &str) -> Option<String> {
    let letters = letters_of(name);
    let value = value.strip_prefix("Bearer ").unwrap_or(value);
    let is_named_so = is_secret_name(name)
        || letters.ends_with("key")
        || matches!(&*letters, "access" | "refresh" | "authorization");
    // A setting may say where a secret is to be had. To mask that would spoil every file that mentions it.
    let is_variable = value.bytes().all(|byte| byte.is_ascii_uppercase() || b"_${}".contains(&byte));
    let is_address = ["uri", "endpoint"].iter().any(|ending| letters.ends_with(ending));
    let is_word = value.len() >= TOKEN_BYTES_MIN && !value.contains(char::is_whitespace);
    (is_named_so && is_word && !is_variable && !is_address && is_like_secret([name; 2], value))
        .then(|| value.to_owned())
}

/// Some tools run a value that begins with `!`, or fill in what it has in brackets.
fn is_plain_token(value: &Value) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~+/=:!*%|".contains(&byte);
    value
        .as_str()
        .is_some_and(|text| !text.is_empty() && !text.starts_with('!') && text.bytes().all(is_plain))
}

fn is_plain_time(value: &Value) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_digit() || b"-+.: TZ".contains(&byte);
    value.is_number() || value.as_str().is_some_and(|text| text.bytes().all(is_plain))
}

/// A name in lower case and without punctuation.
fn letters_of(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphabetic).map(|letter| letter.to_ascii_lowercase()).collect()
}

fn fields(json: &Value) -> Vec<Field<'_>> {
    let mut found = Vec::new();
    let mut unread = vec![Field { path: String::new(), parent: String::new(), name: "", value: json }];
    while let Some(field) = unread.pop() {
        let child = |step: &str, name, value| Field {
            path: pointer::descend(&mut field.path.clone(), step, |path| path.clone()),
            parent: field.path.clone(),
            name,
            value,
        };
        match field.value {
            Value::Object(object) => {
                unread.extend(object.iter().map(|(name, value)| child(name, &**name, value)))
            }
            Value::Array(items) => {
                let items = items.iter().enumerate();
                unread.extend(items.map(|(index, item)| child(&index.to_string(), field.name, item)));
            }
            Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => found.push(field),
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const OLD: &str = "old-0123456789abc";
    const NEW: &str = "new-0123456789abc";

    fn written_back(before: &Value, after: &Value) -> Option<Value> {
        Refresh::between(before, after)?.applied_to(before)
    }

    #[test]
    fn only_oauth_tokens_and_their_times_are_taken() {
        let login = |token: &str, time: u32, key: &str, setting: &str| {
            json!({
                "accounts": [{"refresh_token": token, "accessToken": token, "expires_at": time, "access": setting}],
                "env": {"GITHUB_TOKEN": key, "token": key},
                "fileAccess": setting,
            })
        };
        let taken = written_back(&login(OLD, 1, OLD, "read"), &login(NEW, 2, NEW, "full"));
        assert_eq!(taken, Some(login(NEW, 2, OLD, "read")));
    }

    #[test]
    fn a_logout_or_a_command_is_no_refresh() {
        let before = json!({"refresh": OLD, "access": OLD, "expires": 1});
        for token in ["", "!sh", "{file:/x}", OLD] {
            let after = json!({"refresh": token, "access": OLD, "expires": 0});
            assert_eq!(written_back(&before, &after), None, "{token}");
        }
    }

    #[test]
    fn a_login_that_the_user_has_renewed_is_left_alone() {
        let refresh = Refresh::between(&json!({"refresh": OLD}), &json!({"refresh": NEW})).unwrap();
        assert_eq!(refresh.applied_to(&json!({"refresh": "mine"})), None);
    }

    #[test]
    fn secrets_are_told_from_settings_that_say_where_one_is() {
        for json in [
            json!({"accounts": [{"token": OLD}]}),
            json!({"x-api-key": OLD}),
            json!({"sessionKey": OLD}),
            json!({"headers": {"Authorization": format!("Bearer {OLD}")}}),
        ] {
            assert_eq!(secrets_in_json(&json), [OLD], "{json}");
        }
        assert_eq!(secrets_in_text("token", &format!("{OLD}\n")), [OLD]);
        let settings = "env_key = \"OPENAI_API_KEY\"\ntoken_uri = \"https://example.org/token\"\n";
        assert_eq!(secrets_in_text("config.toml", settings), [""; 0]);
    }
}
